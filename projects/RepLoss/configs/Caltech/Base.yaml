DATASETS:
  TRAIN: [caltech_new_train10x]
  TEST: [caltech_new_test]
  TRAIN_SUBSET: reasonable
INPUT:
  # Twice the frames' size.
  MIN_SIZE_TRAIN: [960]
  MIN_SIZE_TEST: 960
SOLVER:
  MAX_ITER: 160000
  STEPS: [120000]
TEST:
  IOU_THRESHOLDS: [0.5, 0.75]
