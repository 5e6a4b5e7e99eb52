# The OR-CNN paper's baseline: VGG-16 at stride 8, denser small anchors and scale-compensated matching.
_BASE_: ../Base.yaml
MODEL:
  WEIGHTS: hf://timm/vgg16.tv_in1k
  BACKBONE:
    NAME: build_vgg16_backbone
  RPN:
    IN_FEATURES: [conv5]
  ROI_HEADS:
    IN_FEATURES: [conv5]
  REPLOSS:
    ALPHA: 0.0
    BETA: 0.0
  ORCNN:
    DENSE_ANCHORS_BELOW: 100.0
    SCALE_COMPENSATION: True
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.0005
