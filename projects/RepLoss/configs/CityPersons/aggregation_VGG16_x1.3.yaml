_BASE_: baseline_VGG16_x1.3.yaml
OUTPUT_DIR: output/CityPersons/aggregation_VGG16_x1.3
MODEL:
  ORCNN:
    RPN_COMPACTNESS_WEIGHT: 1.0
    HEAD_COMPACTNESS_WEIGHT: 1.0
