# Whether part pooling catches up with three times the steps of generated_from_start.yaml.
config: Demo/reploss_small.yaml
scenes: {train: 2000, val: 800}
datasets: {validation: citypersons_val}
options:
  SOLVER.MAX_ITER: 3900
  SOLVER.CHECKPOINT_PERIOD: 500
  MODEL.REPLOSS.ALPHA: 0
  MODEL.REPLOSS.BETA: 0
arms:
  baseline: {}
  part_pooling: {MODEL.ORCNN.PART_POOLING: true}
