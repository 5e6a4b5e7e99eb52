# ResNet-50 with a feature pyramid.
_BASE_: ../Base.yaml
MODEL:
  WEIGHTS: hf://timm/resnet50.tv_in1k
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  RESNETS:
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[22.6, 32], [45.3, 64], [90.5, 128], [181, 256], [362, 512]]
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    # For each level.
    PRE_NMS_TOPK_TRAIN: 2000
  ROI_HEADS:
    IN_FEATURES: [p2, p3, p4, p5]
SOLVER:
  BASE_LR: 0.005
