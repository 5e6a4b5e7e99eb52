# The RepLoss paper's detector: ResNet-50 dilated to stride 8, with hard example mining.
_BASE_: ../Base.yaml
MODEL:
  WEIGHTS: hf://timm/resnet50.tv_in1k
  BACKBONE:
    NAME: build_dilated_resnet_backbone
  RESNETS:
    OUT_FEATURES: [res5]
    OUTPUT_STRIDE: 8
  FPN:
    IN_FEATURES: [res5]
  RPN:
    IN_FEATURES: [p3]
  ROI_HEADS:
    IN_FEATURES: [p3]
    OHEM: True
  REPLOSS:
    SIGMA_GT: 1.0
