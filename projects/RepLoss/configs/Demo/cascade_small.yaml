# The demo's model with Cascade R-CNN's three stages.
_BASE_: reploss_small.yaml
OUTPUT_DIR: output/Demo/cascade_small
MODEL:
  ROI_HEADS:
    NAME: RepLossCascadeROIHeads
  ROI_BOX_HEAD:
    CLS_AGNOSTIC_BBOX_REG: True
