# Visible-box NMS, and part pooling with and without its gate, on the crowds of generated.yaml.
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
arms:
  baseline: {}
  visible_nms: {MODEL.ROI_HEADS.VISIBLE_NMS: true}
  gated_parts: {MODEL.ORCNN.PART_POOLING: true, MODEL.ORCNN.PART_GATE: true}
