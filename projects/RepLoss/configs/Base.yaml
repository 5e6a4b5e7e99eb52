# A Faster R-CNN for pedestrians with both RepLoss terms. A file in Models/ adds the backbone.
VERSION: 2
MODEL:
  META_ARCHITECTURE: CrowdRCNN
  # What torchvision's ImageNet weights expect.
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  RESNETS:
    STRIDE_IN_1X1: False
  ANCHOR_GENERATOR:
    NAME: DenseAnchorGenerator
    ASPECT_RATIOS: [[2.44]]
    # Eleven scales in steps of 1.35, as in CityPersons' reference model.
    SIZES: [[32, 43.2, 58.3, 78.7, 106.3, 143.5, 193.7, 261.5, 353, 476.6, 643.4]]
    OFFSET: 0.5
  PROPOSAL_GENERATOR:
    NAME: CrowdRPN
  RPN:
    # Detectron2's limits would lose people in a crowd of hundreds.
    PRE_NMS_TOPK_TEST: 20000
    POST_NMS_TOPK_TEST: 2000
  ROI_HEADS:
    NAME: RepLossROIHeads
    NUM_CLASSES: 1
    # Low enough for the miss-rate curve to reach one false positive an image.
    SCORE_THRESH_TEST: 0.0001
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    POOLER_RESOLUTION: 7
    SMOOTH_L1_BETA: 0.25
INPUT:
  FORMAT: RGB
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: False
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.016
  # At SIGMA_GT 1, single boxes get gradients a thousand times the median.
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_TYPE: full_model
    CLIP_VALUE: 10.0
TEST:
  DETECTIONS_PER_IMAGE: 1000
