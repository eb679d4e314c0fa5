title: SemEval-2010 Task 8
licence: CC BY 3.0
citation: "Hendrickx et al. 2010, SemEval-2010 Task 8: Multi-Way Classification of Semantic Relations between Pairs of Nominals"
homepage: https://aclanthology.org/S10-1006/
republish: true
sources: [semeval2010]
reader: semeval2010
rows: {train: 8000, test: 2717}
kind: relation
main: macro_f1
variants:
  finetuned:
    summary: The directed relation between two nouns, after fine-tuning
    default: true
    method: finetuned
    fixed: {training: true, negative: Other, directions: true}
    options: {epochs: 3, lr: [5.0e-5], batch: 32, warmup: 0.1, max_length: 128, seeds: 3, seed: 0, train_limit: null, markers: ["#", "$"]}
  frozen:
    summary: Relations between nominals, from a linear probe of the unchanged model
    method: frozen
    fixed: {training: true, negative: Other, directions: true}
    options: {max_length: 128, train_limit: null, seed: 0}
  as_is:
    summary: Relations between nominals, from the head that a checkpoint already has
    method: as_is
    fixed: {negative: Other, directions: true}
    options: {max_length: 128, markers: ["#", "$"]}
