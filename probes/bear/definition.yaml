title: BEAR
licence: CC BY-SA 4.0
citation: "Wiland, Ploner and Akbik 2024, BEAR: A Unified Framework for Evaluating Relational Knowledge in Causal and Masked Language Models"
homepage: https://github.com/lm-pub-quiz/BEAR
republish: true
sources: [bear]
reader: bear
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
