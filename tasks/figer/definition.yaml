title: FIGER
licence: The FIGER licence, in the authors' repository
citation: Ling and Weld 2012, Fine-Grained Entity Recognition
homepage: https://github.com/xiaoling/figer
sources: [figer_training, figer_original]
reader: figer
rows: {train: 2000000, dev: 10000, test: 563}
kind: typing
main: micro_f1
variants:
  finetuned:
    summary: The fine-grained types of a mention, after fine-tuning
    default: true
    method: finetuned
    fixed: {training: true, at_least_one: true}
    options: {split: test, epochs: 3, lr: [2.0e-5], batch: 2048, warmup: 0.2, max_length: 256, seeds: 3, seed: 0, train_limit: null, markers: ["@"]}
  frozen:
    summary: Fine-grained entity types, from a linear probe of the unchanged model
    method: frozen
    fixed: {training: true, at_least_one: true}
    options: {split: test, max_length: 256, train_limit: 20000, seed: 0}
  as_is:
    summary: Fine-grained entity types, from the head that a checkpoint already has
    method: as_is
    sources: [figer_original]
    fixed: {at_least_one: true}
    options: {split: test, max_length: 256, markers: ["@"]}
