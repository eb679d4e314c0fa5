title: LAMA
licence: CC BY-NC 4.0
citation: Petroni et al. 2019, Language Models as Knowledge Bases?
homepage: https://github.com/facebookresearch/LAMA
republish: true
words: 21018
sources: [lama, lama_vocabulary]
kind: cloze
main: p@1
default: true
variants:
  trex:
    summary: Wikidata facts of 41 relations, with one-token answers
    sources: [lama, lama_relations, lama_vocabulary]
    reader: trex
    rows: 34039
    average: groups
  google_re:
    summary: Places of birth and death, and years of birth
    reader: google_re
    rows: 5528
    average: groups
  conceptnet:
    summary: Commonsense statements
    reader: lama_sentences
    fixed: {part: ConceptNet}
    rows: 29774
  squad:
    summary: SQuAD questions rewritten as statements
    reader: lama_sentences
    fixed: {part: Squad}
    rows: 305
  typed:
    summary: Every T-REx fact, ranking the relation's objects as whole answers
    default: false
    sources: [lama, lama_relations]
    reader: trex
    fixed: {typed: true}
    rows: 34039
    kind: ranking
    main: accuracy
    average: groups
