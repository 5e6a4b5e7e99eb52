_BASE_: reploss_R50_FPN.yaml
OUTPUT_DIR: output/CrowdHuman/baseline_R50_FPN
MODEL:
  REPLOSS:
    ALPHA: 0.0
    BETA: 0.0
