# yaml-language-server: $schema=config.schema.json
# Compare ways to find the training slides that are most like each test slide.
# After `pathforge demo` at the top of the repository:
#   pathforge benchmark run --config examples/retrieval.yaml
experiment:
  project_name: retrieval
  project_root: ../pathforge-demo
  annotation_file: ../pathforge-demo/annotations.csv
  task: slide_retrieval

datasets:
  - name: train
    slides_dir: &slides ../pathforge-demo/slides
    artifacts_dir: &artifacts ../pathforge-demo/artifacts
    used_for: reference
  - name: test
    slides_dir: *slides
    artifacts_dir: *artifacts
    used_for: query

benchmark_parameters:
  retrieval_representation:
    - prototypes
    - yottixel-features: {perc_selected: 20}
  search_strategy: [rerank, yottixel]
