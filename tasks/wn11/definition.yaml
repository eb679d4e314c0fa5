title: WN11
category: graphs
topic: tells true WordNet triples from false
licence: Not stated for this copy, which is in KG-BERT's repository
citation: "Socher, Chen, Manning and Ng 2013, Reasoning with Neural Tensor Networks for Knowledge Base Completion; texts from Yao, Mao and Luo 2019, KG-BERT: BERT for Knowledge Graph Completion"
homepage: https://github.com/yao8839836/kg-bert
sources: [wn11]
reader: graph_files.read_graph
rows: {train: 112581, dev: 5218, test: 21088}
kind: verdict
main: accuracy
variants:
  finetuned:
    summary: Whether a WordNet triple is true, after fine-tuning KG-BERT's cross-encoder
    default: true
    sources: [wn11, wn11_training]
    method: finetuned
    fixed: {graph: wn11, labelled: true, training: true, choosing: true}
    options: {split: test, max_length: 20, negatives: 1, epochs: 3, lr: [5.0e-5], batch: 32, warmup: 0.1, seeds: 3, seed: 0, train_limit: null}
  as_is:
    summary: Whether a WordNet triple is true, from the head that a checkpoint already has
    method: as_is
    fixed: {graph: wn11, labelled: true}
    options: {split: test, max_length: 20}
downloads:
  wn11:
    url: https://github.com/yao8839836/kg-bert/archive/0b8f625108efcb9b43603b6840f2548ff3d3c973.zip
    pins: members
    sha256: c9dcfdc8ff580e576878bd56af8ca9a8ad57f24326610472e507a666a692231d
    into: wn11
    members: '[^/]+/data/WN11/(dev\.tsv|test\.tsv|entity2text\.txt|relation2text\.txt)'
    files: [dev.tsv, test.tsv, entity2text.txt, relation2text.txt]
  wn11_training:
    url: https://raw.githubusercontent.com/yao8839836/kg-bert/0b8f625108efcb9b43603b6840f2548ff3d3c973/data/WN11/train.tsv
    into: wn11/train.tsv
    training: true
