# Your own data, in COCO's, YOLO's or MOTChallenge's format: give its paths here or on the command line.
_BASE_: ../CrowdHuman/reploss_R50_FPN.yaml
OUTPUT_DIR: output/Custom/reploss_R50_FPN
DATASETS:
  TRAIN: [custom_train]
  TEST: [custom_val]
  CUSTOM:
    PROTOCOL: crowdhuman
    TRAIN:
      ANNOTATIONS: ""
      IMAGES: ""
    VAL:
      ANNOTATIONS: ""
      IMAGES: ""
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.005
  MAX_ITER: 20000
  STEPS: [15000]
TEST:
  EVAL_PERIOD: 2000
