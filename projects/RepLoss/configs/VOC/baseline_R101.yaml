_BASE_: repgt_R101.yaml
OUTPUT_DIR: output/VOC/baseline_R101
MODEL:
  REPLOSS:
    ALPHA: 0.0
