title: Misprimed LAMA
licence: Derived from LAMA, CC BY-NC 4.0
citation: "Kassner and Schütze 2020, Negated and Misprimed Probes for Pretrained Language Models"
homepage: https://github.com/norakassner/LAMA_primed_negated
republish: true
words: 21018
sources: [misprimed, lama_vocabulary]
reader: misprimed
kind: mispriming
main: drop
default: true
variants:
  random:
    summary: Answers lost when a random word comes first
    fixed: {primes: random}
    rows: 11165
  low_ranked:
    summary: Answers lost when an unlikely answer comes first
    fixed: {primes: low_ranked}
    rows: 11100
  high_ranked:
    summary: Answers lost when a likely wrong answer comes first
    fixed: {primes: high_ranked}
    rows: 11165
