summary: Questions about everyday science
kind: ranking
data: quiz.jsonl
item:
  prompt: "Question: {{ question }}\nAnswer: [MASK]"
  options: "{{ choices }}"
  answer: "{{ choices[label] }}"
  group: "{{ topic }}"
options:
  scope: reply
  per_character: true
metrics: [accuracy, accuracy_norm]
