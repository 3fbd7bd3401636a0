# yaml-language-server: $schema=config.schema.json
# Tune the model and its training. Only the winner meets the test data.
# After `pathforge demo` at the top of the repository:
#   pathforge optimize run --config examples/optimization.yaml
experiment:
  project_name: optimization
  project_root: ../pathforge-demo
  annotation_file: ../pathforge-demo/annotations.csv
  task: classification

datasets:
  - name: train
    slides_dir: &slides ../pathforge-demo/slides
    artifacts_dir: &artifacts ../pathforge-demo/artifacts
    used_for: training
  - name: test
    slides_dir: *slides
    artifacts_dir: *artifacts
    used_for: testing

splits:
  folds: 3

optimization:
  trials: 8
  search_space:
    mil: [ABMIL, CLAM]
    lr: {kind: float, low: 1e-4, high: 1e-2, log: true}
    CLAM.k: [2, 4]
