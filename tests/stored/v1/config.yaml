benchmark_parameters:
  feature_extraction:
  - colours
  mil: ABMIL
  retrieval_representation:
  - prototypes:
      n_prototypes: 2
datasets:
- artifacts_dir: artifacts
  name: main
  slides_dir: slides
  used_for: training
experiment:
  annotation_file: table.csv
  task: classification
mil:
  epochs: 1
  z_dim: 4
optimization:
  pruner: none
  trials: 1
splits:
  folds: 2
