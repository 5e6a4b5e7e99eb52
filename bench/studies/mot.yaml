# Each method on real footage, with the recipe of `train --data`: $DETECTRON2_DATASETS/scenes/{train,val,test}.
config: Models/Fitted.yaml
footage: scenes
datasets: {validation: custom_val, test: custom_test}
options:
  SOLVER.MAX_ITER: 450
  SOLVER.WARMUP_ITERS: 10
  TEST.SUBSETS: ["height=30:,visibility=0.25:,unknown=visible", all, crowd]
warm_up:
  SOLVER.MAX_ITER: 1800
  SOLVER.WARMUP_ITERS: 50
  SOLVER.LR_SCHEDULER_NAME: WarmupMultiStepLR
  SOLVER.STEPS: []
arms:
  baseline: {}
  reploss: {MODEL.REPLOSS.ALPHA: 0.5, MODEL.REPLOSS.BETA: 0.5}
  reploss_4x: {MODEL.REPLOSS.ALPHA: 2, MODEL.REPLOSS.BETA: 2}
  aggregation: &aggregation {MODEL.ORCNN.RPN_COMPACTNESS_WEIGHT: 1, MODEL.ORCNN.HEAD_COMPACTNESS_WEIGHT: 1}
  orcnn: {<<: *aggregation, MODEL.ORCNN.PART_POOLING: true, MODEL.ORCNN.PART_GATE: true}
