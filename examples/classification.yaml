# yaml-language-server: $schema=config.schema.json
# Compare two networks and a baseline, with all of a patient's slides in one bag.
# After `pathforge demo` at the top of the repository:
#   pathforge benchmark run --config examples/classification.yaml
experiment:
  project_name: classification
  project_root: ../pathforge-demo
  annotation_file: ../pathforge-demo/annotations.csv
  task: classification
  aggregation_level: patient

datasets:
  - name: train
    slides_dir: &slides ../pathforge-demo/slides
    artifacts_dir: &artifacts ../pathforge-demo/artifacts
    used_for: training
  - name: test
    slides_dir: *slides
    artifacts_dir: *artifacts
    used_for: testing

benchmark_parameters:
  feature_extraction: [resnet18]
  mil: [ABMIL, CLAM, SklearnLogisticRegressionClassifier]

mil:
  class_weighting: true

metrics:
  rank_by: balanced_accuracy
