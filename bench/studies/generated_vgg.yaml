# Part pooling in the paper's setting, on VGG-16's 512 sparse channels.
config: CityPersons/baseline_VGG16.yaml
scenes: {train: 2000, val: 400, test: 800}
datasets: {validation: citypersons_val, test: custom_test}
options:
  DATASETS.TRAIN_SUBSET: "height=35:,visibility=0.3:"
  INPUT.MIN_SIZE_TRAIN: [192]
  INPUT.MIN_SIZE_TEST: 192
  MODEL.RPN.POST_NMS_TOPK_TRAIN: 300
  MODEL.RPN.POST_NMS_TOPK_TEST: 150
  MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE: 128
  DATALOADER.NUM_WORKERS: 0
  SOLVER.BASE_LR: 0.002
  SOLVER.MAX_ITER: 1500
  SOLVER.WARMUP_ITERS: 100
  SOLVER.LR_SCHEDULER_NAME: WarmupCosineLR
  SOLVER.STEPS: []
arms:
  baseline: {}
  part_pooling: {MODEL.ORCNN.PART_POOLING: true}
  gated_parts: {MODEL.ORCNN.PART_POOLING: true, MODEL.ORCNN.PART_GATE: true}
