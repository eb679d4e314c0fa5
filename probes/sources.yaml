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

# KagNet's split, as QA-GNN's repository has it.
commonsense_qa_inhouse:
  url: https://raw.githubusercontent.com/michiyasunaga/qagnn/29ca23652011cb5d8af627e009b8f48e82d0400e/data/csqa/inhouse_split_qids.txt
  sha256: bc24a08c60927c72510e2f046929178b6baf9f9b26b3ac103b63bcff8f4d1d6b
  into: commonsense_qa/inhouse_split_qids.txt
  optional: true

commongen:
  url: https://storage.googleapis.com/huggingface-nlp/datasets/common_gen/commongen_data.zip
  sha256: a3f19ca607da4e874fc5f2dd1f53c13a6788a497f883d74cc3f9a1fcda44c594
  into: commongen
  members: '(?:\w+/)?(commongen\.(?:train|dev|test_noref)\.jsonl)'
  files: [commongen.train.jsonl, commongen.dev.jsonl, commongen.test_noref.jsonl]

semeval2010:
  url: https://github.com/JoelNiklaus/SemEval2010Task8/raw/main/SemEval2010_task8_all_data.zip
  sha256: 3bfd3ed634d844c9f95d1e4a1bb042b1c6d498ed7b4182dcadecde9bb95a8e71
  into: semeval2010
  members: '(?:\w+/)?SemEval2010_task8_(?:training|testing_keys)/(TRAIN_FILE\.TXT|TEST_FILE_FULL\.TXT)'
  files: [TRAIN_FILE.TXT, TEST_FILE_FULL.TXT]

figer_original:
  url: https://raw.githubusercontent.com/xiaoling/figer/ab0fa64676ed7d21035884dce34d07b8824a573d/aaai/exp.label
  sha256: 802c027ebc7deade86b46f72f141cc1d429d16cbb26d187e7e447499d1df54a6
  into: figer/exp.label
  optional: true

fewrel_val_wiki:
  url: https://raw.githubusercontent.com/thunlp/FewRel/278a2315d2138810a379cd8d5718914dc56e2582/data/val_wiki.json
  sha256: 76bb44c2485b6faed358a3ce040eadafcc8a8835245cd7e6afc1bef672d4a0bf
  into: fewrel/val_wiki.json

fewrel_val_pubmed:
  url: https://raw.githubusercontent.com/thunlp/FewRel/278a2315d2138810a379cd8d5718914dc56e2582/data/val_pubmed.json
  sha256: fc0f13b534f6664fe0d8aec231d7590313bc6510d00dbc1b6746147f6a2b46e6
  into: fewrel/val_pubmed.json
  optional: true

fewrel_val_semeval:
  url: https://raw.githubusercontent.com/thunlp/FewRel/278a2315d2138810a379cd8d5718914dc56e2582/data/val_semeval.json
  sha256: fd79cf35481f6596c23b92cd3ded3265481f3027a4b78d99921104f8fe632eb5
  into: fewrel/val_semeval.json
  optional: true

# `by_hand` fills the gap in "Go to ADDRESS and ... in FOLDER."

open_entity: &open_entity
  url: &ernie https://cloud.tsinghua.edu.cn/f/6ec98dbd931b4da9a7f0/
  by_hand: download ERNIE's data.tar.gz. Put the files of its data/OpenEntity
  into: open_entity
  files: [test.json]

open_entity_training:
  <<: *open_entity
  files: [train.json, dev.json]
  training: true

figer_training:
  url: *ernie
  by_hand: download ERNIE's data.tar.gz. Put the files of its data/FIGER
  into: figer
  files: [train.json, dev.json]
  training: true

fewrel: &fewrel
  url: *ernie
  by_hand: download ERNIE's data.tar.gz. Put the files of its data/fewrel
  into: fewrel
  files: [test.json]

fewrel_training:
  <<: *fewrel
  files: [train.json, dev.json]
  training: true

tacred: &tacred
  url: https://catalog.ldc.upenn.edu/LDC2018T24
  by_hand: license TACRED from the LDC. Put the files of its data/json
  into: tacred
  files: [test.json]

tacred_training:
  <<: *tacred
  files: [train.json, dev.json]
  training: true
