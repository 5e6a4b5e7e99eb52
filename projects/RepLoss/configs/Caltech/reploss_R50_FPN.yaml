# On the original annotations, which come with the videos.
_BASE_: [../Models/R50_FPN.yaml, Base.yaml]
OUTPUT_DIR: output/Caltech/reploss_R50_FPN
DATASETS:
  TRAIN: [caltech_train10x]
  TEST: [caltech_test]
