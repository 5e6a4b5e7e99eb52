DATASETS:
  TRAIN: [citypersons_train]
  TEST: [citypersons_val]
  TRAIN_SUBSET: reasonable
INPUT:
  MIN_SIZE_TRAIN: [1024]
  MIN_SIZE_TEST: 1024
  # Out of the way, so that the height alone sets the scale.
  MAX_SIZE_TRAIN: 4096
  MAX_SIZE_TEST: 4096
SOLVER:
  MAX_ITER: 80000
  STEPS: [60000]
TEST:
  EVAL_PERIOD: 5000
