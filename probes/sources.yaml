# Every download, by the name that definitions use. The fields are those of knowprobe.data.source.Source.
# With `pins: members`, sha256 is knowprobe.data.download.members_digest of the unpacked folder.

lama:
  url: https://dl.fbaipublicfiles.com/LAMA/negated_data.tar.gz
  sha256: 1a151058e6608e47983ea4c99c50bb69248c1c0763a04a3793b0a0b657aa0b61
  into: lama
  members: '(TREx|Google_RE|ConceptNet|Squad)/(\w+\.jsonl)'
  folders: [TREx, Google_RE, ConceptNet, Squad]

lama_relations:
  url: https://s3.amazonaws.com/datasets.huggingface.co/lama/relations.jsonl
  sha256: 154be499a67d5a681bdeaff3bce578a64064c6ce73e471523c6423071e3e5298
  into: lama/relations.jsonl

lama_vocabulary:
  url: https://dl.fbaipublicfiles.com/LAMA/common_vocab_cased.txt
  sha256: 81e6879ca2f794256a5a97f79def6b230dd314bf127f13aeb8f8f42d6f4a21df
  into: lama/common_vocab_cased.txt

misprimed:
  url: https://github.com/norakassner/LAMA_primed_negated/archive/095ed135ae3b32cc71de309c2710288724506113.zip
  pins: members
  sha256: ad0edbd5210995b37b830d83b3f5fbcabb44571524a5126932dec2ab6603a6fb
  into: misprimed
  # ConceptNet's high_ranked file may lie one folder deeper than its siblings, in ConceptNet_misprimed.
  members: '[^/]+/data/(ConceptNet|GoogleRE|SQUAD|TREx)/(random|low_ranked|high_ranked)/(?:ConceptNet_misprimed/)?(\w+\.jsonl)'
  folders: [ConceptNet, GoogleRE, SQUAD, TREx]

bear:
  url: https://github.com/lm-pub-quiz/BEAR/archive/725b4e3139d0a5fdf914b0419ba744273dddc689.zip
  pins: members
  sha256: 6a5cb0d1d1b726574dcf86aff9993d311936e722bd5a83a4bd576d06685d6864
  into: bear
  # BEAR-big's metadata names P414, for which there are no facts.
  members: '[^/]+/(BEAR|BEAR-big)/(?!P414\.)(P\d+\.jsonl|metadata_relations\.json)'
  folders: [BEAR, BEAR-big]

# The bucket's name is spelt so.
commonsense_qa_train:
  url: https://s3.amazonaws.com/commensenseqa/train_rand_split.jsonl
  sha256: 58ffa3c8472410e24b8c43f423d89c8a003d8284698a6ed7874355dedd09a2fb
  into: commonsense_qa/train_rand_split.jsonl

commonsense_qa_dev:
  url: https://s3.amazonaws.com/commensenseqa/dev_rand_split.jsonl
  sha256: 3210497fdaae614ac085d9eb873dd7f4d49b6f965a93adadc803e1229fd8a02a
  into: commonsense_qa/dev_rand_split.jsonl

commonsense_qa_test:
  url: https://s3.amazonaws.com/commensenseqa/test_rand_split_no_answers.jsonl
  sha256: b426896d71a9cd064cf01cfaf6e920817c51701ef66028883ac1af2e73ad5f29
  into: commonsense_qa/test_rand_split_no_answers.jsonl
