# The demo's backbone with RetinaNet's dense head.
_BASE_: reploss_small.yaml
OUTPUT_DIR: output/Demo/retinanet_small
MODEL:
  META_ARCHITECTURE: RepLossRetinaNet
  RETINANET:
    NUM_CLASSES: 1
    IN_FEATURES: [p3, p4]
    NUM_CONVS: 2
    # At Detectron2's 1, the boxes stay loose in so short a run.
    BBOX_REG_WEIGHTS: [4.0, 4.0, 2.0, 2.0]
    SCORE_THRESH_TEST: 0.001
    TOPK_CANDIDATES_TEST: 400
SOLVER:
  BASE_LR: 0.02
