_BASE_: ../Models/R50_FPN.yaml
OUTPUT_DIR: output/CrowdHuman/reploss_R50_FPN
MODEL:
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
    ASPECT_RATIOS: [[1.0, 2.0, 3.0]]
  ROI_HEADS:
    POSITIVE_FRACTION: 0.5
DATASETS:
  TRAIN: [crowdhuman_train]
  TEST: [crowdhuman_val]
INPUT:
  MAX_SIZE_TRAIN: 1400
  MAX_SIZE_TEST: 1400
SOLVER:
  # Thirty passes over the 15,000 images.
  IMS_PER_BATCH: 16
  BASE_LR: 0.02
  MAX_ITER: 28125
  STEPS: [22500, 25300]
TEST:
  EVAL_PERIOD: 5000
