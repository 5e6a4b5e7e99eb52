_BASE_: reploss_R50.yaml
OUTPUT_DIR: output/CityPersons/repgt_R50
MODEL:
  REPLOSS:
    BETA: 0.0
