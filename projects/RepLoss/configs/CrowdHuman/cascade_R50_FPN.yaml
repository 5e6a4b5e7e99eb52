_BASE_: reploss_R50_FPN.yaml
OUTPUT_DIR: output/CrowdHuman/cascade_R50_FPN
MODEL:
  ROI_HEADS:
    NAME: RepLossCascadeROIHeads
  ROI_BOX_HEAD:
    CLS_AGNOSTIC_BBOX_REG: True
