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
    summary: Commonsense questions with lettered options, as lm-eval asks it
    fixed: {scope: reply, letters: true}
  finetuned:
    summary: Commonsense questions after fine-tuning a multiple-choice head
    sources: &all [commonsense_qa_train, commonsense_qa_dev, commonsense_qa_test, commonsense_qa_inhouse]
    reader: commonsense_qa_splits
    rows: &rows {train: 9741, dev: 1221, test: 1140, inhouse: 1241}
    method: finetuned
    fixed: {training: true}
    options: {split: dev, epochs: 3, lr: [3.0e-5], batch: 16, warmup: 0.1, seeds: 3, seed: 0, train_limit: null}
  as_is:
    summary: Commonsense questions, from the head that a checkpoint already has
    sources: *all
    reader: commonsense_qa_splits
    rows: *rows
    method: as_is
    options: {split: dev}
