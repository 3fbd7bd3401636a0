# yaml-language-server: $schema=config.schema.json
# Rank patients by risk, from censored times.
# After `pathforge demo` at the top of the repository:
#   pathforge benchmark run --config examples/survival.yaml
experiment:
  project_name: survival
  project_root: ../pathforge-demo
  annotation_file: ../pathforge-demo/annotations.csv
  task: survival
  survival_time_column: time
  survival_event_column: event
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
  mil: [ABMIL, MeanMIL]
