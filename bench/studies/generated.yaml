# RepLoss and OR-CNN on generated crowds, with the demo's model.
config: Demo/reploss_small.yaml
scenes: {train: 2000, val: 800, test: 2000}
datasets: {validation: citypersons_val, test: custom_test}
options:
  SOLVER.MAX_ITER: 500
  SOLVER.WARMUP_ITERS: 10
  SOLVER.CHECKPOINT_PERIOD: 250
  MODEL.REPLOSS.ALPHA: 0
  MODEL.REPLOSS.BETA: 0
warm_up:
  SOLVER.MAX_ITER: 800
  SOLVER.WARMUP_ITERS: 50
  SOLVER.LR_SCHEDULER_NAME: WarmupMultiStepLR
  SOLVER.STEPS: []
only:
  validation: [reploss, reploss_4x, reploss_8x, reploss_16x, reploss_sigma_1, reploss_all_neighbours]
  test: [repgt, repbox, reploss, reploss_4x, aggregation, orcnn, reploss_orcnn]
arms:
  baseline: {}
  repgt: {MODEL.REPLOSS.ALPHA: 0.5}
  repbox: {MODEL.REPLOSS.BETA: 0.5}
  reploss: &reploss {MODEL.REPLOSS.ALPHA: 0.5, MODEL.REPLOSS.BETA: 0.5}
  aggregation: &aggregation {MODEL.ORCNN.RPN_COMPACTNESS_WEIGHT: 1, MODEL.ORCNN.HEAD_COMPACTNESS_WEIGHT: 1}
  orcnn: &orcnn {<<: *aggregation, MODEL.ORCNN.PART_POOLING: true}
  reploss_orcnn: {<<: [*reploss, *orcnn]}
  reploss_4x: {MODEL.REPLOSS.ALPHA: 2, MODEL.REPLOSS.BETA: 2}
  reploss_8x: {MODEL.REPLOSS.ALPHA: 4, MODEL.REPLOSS.BETA: 4}
  reploss_16x: {MODEL.REPLOSS.ALPHA: 8, MODEL.REPLOSS.BETA: 8}
  reploss_sigma_1: {<<: *reploss, MODEL.REPLOSS.SIGMA_GT: 1}
  reploss_all_neighbours: {<<: *reploss, MODEL.REPLOSS.REPEL_IGNORED_PEOPLE: true}
