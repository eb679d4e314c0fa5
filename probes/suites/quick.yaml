summary: A first look in minutes on a CPU, on seeded subsets
tasks:
  - starter
  - {task: lama.trex, limit: 2050}
  - {task: lama.google_re, limit: 600}
  - lama.squad
  - {task: negated.trex, limit: 410}
  - {task: commonsense_qa.zero_shot, limit: 200}
