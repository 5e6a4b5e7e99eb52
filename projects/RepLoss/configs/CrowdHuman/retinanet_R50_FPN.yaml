_BASE_: reploss_R50_FPN.yaml
OUTPUT_DIR: output/CrowdHuman/retinanet_R50_FPN
MODEL:
  META_ARCHITECTURE: RepLossRetinaNet
  BACKBONE:
    NAME: build_retinanet_resnet_fpn_backbone
  RESNETS:
    OUT_FEATURES: [res3, res4, res5]
  FPN:
    IN_FEATURES: [res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[32, 40.3, 50.8], [64, 80.6, 101.6], [128, 161.3, 203.2], [256, 322.5, 406.4], [512, 645.1, 812.7]]
  RETINANET:
    NUM_CLASSES: 1
    # For each level. Detectron2's limits would lose people in a crowd of hundreds.
    TOPK_CANDIDATES_TEST: 20000
    SCORE_THRESH_TEST: 0.001
SOLVER:
  BASE_LR: 0.01
