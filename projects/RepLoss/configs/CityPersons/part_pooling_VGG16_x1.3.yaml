_BASE_: baseline_VGG16_x1.3.yaml
OUTPUT_DIR: output/CityPersons/part_pooling_VGG16_x1.3
MODEL:
  ORCNN:
    PART_POOLING: True
