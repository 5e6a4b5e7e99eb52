# What `reploss train --data` starts from on a CPU. It adds the data, sizes, anchors and schedule.
_BASE_: ../Base.yaml
MODEL:
  WEIGHTS: hf://facebook/detr-resnet-50
  BACKBONE:
    NAME: build_resnet_context_fpn_backbone
    FREEZE_AT: 5
  RESNETS:
    OUT_FEATURES: [res3, res4, res5]
  FPN:
    IN_FEATURES: [res3, res4, res5]
    OUT_CHANNELS: 64
  ANCHOR_GENERATOR:
    SIZES: [[32, 45, 64], [90, 128, 180]]
  RPN:
    IN_FEATURES: [p3, p4]
    IOU_THRESHOLDS: [0.35, 0.6]
    BATCH_SIZE_PER_IMAGE: 128
    PRE_NMS_TOPK_TRAIN: 300
    POST_NMS_TOPK_TRAIN: 120
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TEST: 200
  ROI_HEADS:
    IN_FEATURES: [p3, p4]
    BATCH_SIZE_PER_IMAGE: 64
    POSITIVE_FRACTION: 0.5
    SCORE_THRESH_TEST: 0.001
    IOU_SCORES: True
    SECOND_LOOK: True
  ROI_BOX_HEAD:
    FC_DIM: 256
    POOLER_SAMPLING_RATIO: 2
  REPLOSS:
    ALPHA: 0.0
    BETA: 0.0
DATALOADER:
  NUM_WORKERS: 0
  ASPECT_RATIO_GROUPING: False
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 2
  BASE_LR: 0.001
  REPLAY: 6
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 50
