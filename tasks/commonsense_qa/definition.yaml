title: CommonsenseQA
licence: MIT, by the Hub's dataset card (not checked)
citation: "Talmor, Herzig, Lourie and Berant 2019, CommonsenseQA: A Question Answering Challenge Targeting Commonsense Knowledge"
homepage: https://github.com/jonathanherzig/commonsenseqa
republish: true
sources: {train: commonsense_qa_train, dev: commonsense_qa_dev, test: commonsense_qa_test}
reader: commonsense_qa
rows: {train: 9741, dev: 1221, test: 1140}
kind: ranking
options: {split: dev, shots: 0, seed: 0, chat: false}
main: accuracy
variants:
  zero_shot:
    summary: Commonsense questions, ranking the five answers' texts
    default: true
    fixed: {scope: reply, per_character: true}
  letters:
    summary: The same with lettered options, as lm-eval asks it
    fixed: {scope: reply, letters: true}
