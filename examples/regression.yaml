# yaml-language-server: $schema=config.schema.json
# Predict a number, under two losses.
# After `pathforge demo` at the top of the repository:
#   pathforge benchmark run --config examples/regression.yaml
experiment:
  project_name: regression
  project_root: ../pathforge-demo
  annotation_file: ../pathforge-demo/annotations.csv
  task: regression
  label_column: marker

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
  mil: [ABMIL]
  loss: [MSELoss, HuberLoss]
