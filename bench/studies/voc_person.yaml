# RepLoss on real photographs: the `person` class of VOC2007, found under $DETECTRON2_DATASETS.
config: voc_person_R18.yaml
hold_out_voc: true
datasets: {validation: voc_2007_val, test: voc_2007_test}
options:
  DATASETS.TRAIN: [voc_2007_train]
  SOLVER.MAX_ITER: 400
  SOLVER.WARMUP_ITERS: 10
  SOLVER.CHECKPOINT_PERIOD: 200
warm_up:
  SOLVER.MAX_ITER: 800
  SOLVER.WARMUP_ITERS: 50
  SOLVER.LR_SCHEDULER_NAME: WarmupMultiStepLR
  SOLVER.STEPS: []
only:
  test: [reploss]
arms:
  baseline: {MODEL.REPLOSS.ALPHA: 0, MODEL.REPLOSS.BETA: 0}
  reploss: {MODEL.REPLOSS.ALPHA: 0.5, MODEL.REPLOSS.BETA: 0.5}
  repgt_sigma_1: {MODEL.REPLOSS.ALPHA: 0.5, MODEL.REPLOSS.BETA: 0, MODEL.REPLOSS.SIGMA_GT: 1}
  reploss_4x: {MODEL.REPLOSS.ALPHA: 2, MODEL.REPLOSS.BETA: 2}
  reploss_16x: {MODEL.REPLOSS.ALPHA: 8, MODEL.REPLOSS.BETA: 8}
