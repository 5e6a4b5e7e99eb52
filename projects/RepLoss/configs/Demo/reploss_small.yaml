# What `make demo` trains, on generated scenes in CityPersons' format.
_BASE_: ../Models/Small.yaml
OUTPUT_DIR: output/Demo/reploss_small
SEED: 0
MODEL:
  # Four times the paper's weights: best on these scenes, but not on photographs. See docs/results.md.
  REPLOSS:
    ALPHA: 2.0
    BETA: 2.0
DATASETS:
  TRAIN: [citypersons_train]
  TEST: [citypersons_val]
  TRAIN_SUBSET: "height=35:,visibility=0.3:"
INPUT:
  MIN_SIZE_TRAIN: [192]
  MIN_SIZE_TEST: 192
SOLVER:
  MAX_ITER: 1200
