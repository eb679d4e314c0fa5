summary: What we check before a release
tasks:
  - quiz.yaml
  - ../facts/geography.csv
  - task: starter.facts
    limit: 100
  - task: commonsense_qa.zero_shot
    limit: 200
    options: {shots: 5}
