title: BEAR
licence: CC BY-SA 4.0
citation: "Wiland, Ploner and Akbik 2024, BEAR: A Unified Framework for Evaluating Relational Knowledge in Causal and Masked Language Models"
homepage: https://github.com/lm-pub-quiz/BEAR
republish: true
sources: [bear]
reader: bear.read_bear
kind: ranking
options: {template: all}
main: accuracy
variants:
  small:
    summary: Wikidata facts of 60 relations, ranking whole statements
    default: true
    fixed: {part: BEAR, scope: sentence, capitalise: true}
    rows: 7731
  big:
    summary: BEAR's larger set, with 78 relations and up to 194 options
    fixed: {part: BEAR-big, scope: sentence, capitalise: true}
    rows: 40916
downloads:
  bear:
    url: https://github.com/lm-pub-quiz/BEAR/archive/725b4e3139d0a5fdf914b0419ba744273dddc689.zip
    pins: members
    sha256: 6a5cb0d1d1b726574dcf86aff9993d311936e722bd5a83a4bd576d06685d6864
    into: bear
    # BEAR-big's metadata names P414, for which there are no facts.
    members: '[^/]+/(BEAR|BEAR-big)/(?!P414\.)(P\d+\.jsonl|metadata_relations\.json)'
    folders: [BEAR, BEAR-big]
