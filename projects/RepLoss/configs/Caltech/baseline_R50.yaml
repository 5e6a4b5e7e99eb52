_BASE_: reploss_R50.yaml
OUTPUT_DIR: output/Caltech/baseline_R50
MODEL:
  REPLOSS:
    ALPHA: 0.0
    BETA: 0.0
