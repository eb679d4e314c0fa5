summary: The project's own leaderboard, on seeded subsets that take a few minutes a model on a CPU
tasks:
  - {task: lama.trex, limit: 4100}
  - {task: lama.google_re, limit: 1200}
  - lama.squad
  - {task: lama_uhn.trex, limit: 2050}
  - {task: lama_uhn.google_re, limit: 600}
  - {task: negated.trex, limit: 1230}
  - {task: negated.google_re, limit: 300}
  - {task: bias.prompt_only, limit: 4100}
  - {task: bias.uniform, limit: 4100}
  - {task: bear.small, limit: 120, options: {template: 0}}
  - {task: commonsense_qa.zero_shot, limit: 500}
  - {task: open_entity.frozen, limit: 600, options: {train_limit: 1000}}
  - {task: semeval2010.frozen, limit: 600, options: {train_limit: 1500}}
  - {task: commongen.prompted, limit: 300}
