_BASE_: reploss_R50_FPN.yaml
OUTPUT_DIR: output/CityPersons/reploss_orcnn_R50_FPN
MODEL:
  ORCNN:
    RPN_COMPACTNESS_WEIGHT: 1.0
    HEAD_COMPACTNESS_WEIGHT: 1.0
    PART_POOLING: True
    PART_GATE: True
