_BASE_: reploss_R50.yaml
OUTPUT_DIR: output/CityPersons/repbox_R50
MODEL:
  REPLOSS:
    ALPHA: 0.0
