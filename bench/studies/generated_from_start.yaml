# As generated.yaml, but with the losses on from the first step of a model that starts from nothing.
config: Demo/reploss_small.yaml
scenes: {train: 2000, val: 800}
datasets: {validation: citypersons_val}
options:
  SOLVER.MAX_ITER: 1300
  SOLVER.CHECKPOINT_PERIOD: 250
  MODEL.REPLOSS.ALPHA: 0
  MODEL.REPLOSS.BETA: 0
arms:
  baseline: {}
  reploss: {MODEL.REPLOSS.ALPHA: 0.5, MODEL.REPLOSS.BETA: 0.5}
  reploss_4x: {MODEL.REPLOSS.ALPHA: 2, MODEL.REPLOSS.BETA: 2}
  part_pooling: &parts {MODEL.ORCNN.PART_POOLING: true}
  orcnn: {<<: *parts, MODEL.ORCNN.RPN_COMPACTNESS_WEIGHT: 1, MODEL.ORCNN.HEAD_COMPACTNESS_WEIGHT: 1}
