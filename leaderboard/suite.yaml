summary: The project's own leaderboard, with LAMA and CommonsenseQA in full and seeded subsets of the rest
tasks:
  - lama.trex
  - lama.google_re
  - lama.squad
  - lama_uhn.trex
  - lama_uhn.google_re
  - {task: negated.trex, limit: 1230}
  - {task: negated.google_re, limit: 300}
  - {task: bias.prompt_only, limit: 4100}
  - {task: bias.uniform, limit: 4100}
  - {task: bear.small, limit: 300, options: {template: 0}}
  - {task: templama.ranked, limit: 110}
  - {task: bmlama.lang17, limit: 40, options: {languages: "en,fr,es"}}
  - commonsense_qa.zero_shot
  - {task: open_entity.frozen, limit: 600, options: {train_limit: 1000}}
  - {task: semeval2010.frozen, limit: 600, options: {train_limit: 1500}}
  - {task: commongen.prompted, limit: 300}
