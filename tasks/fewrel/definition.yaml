title: FewRel
licence: MIT
citation: "Han et al. 2018, FewRel: A Large-Scale Supervised Few-Shot Relation Classification Dataset with State-of-the-Art Evaluation; Gao et al. 2019, FewRel 2.0"
homepage: https://github.com/thunlp/FewRel
republish: true
sources: [fewrel_training, fewrel]
reader: fewrel
rows: {train: 8000, dev: 16000, test: 16000}
kind: relation
main: macro_f1
variants:
  few_shot:
    summary: Which of N relations a sentence states, from K examples of each
    default: true
    sources: [fewrel_val_wiki, fewrel_val_pubmed, fewrel_val_semeval]
    reader: fewrel_episodes
    rows: {val_wiki: 11200, val_pubmed: 1000, val_semeval: 8851}
    kind: ranking
    method: episodes
    options: {split: val_wiki, ways: 5, shots: 1, episodes: 10000, seed: 0, max_length: 128}
    main: accuracy
  finetuned:
    summary: ERNIE's supervised split with 80 relations, after fine-tuning
    method: finetuned
    fixed: {training: true}
    options: {split: test, epochs: 10, lr: [2.0e-5], batch: 32, warmup: 0.1, max_length: 256, seeds: 3, seed: 0, train_limit: null, markers: ["#", "$"]}
  as_is:
    summary: FewRel's relations, from the head that a checkpoint already has
    method: as_is
    sources: [fewrel]
    options: {split: test, max_length: 256, markers: ["#", "$"]}
