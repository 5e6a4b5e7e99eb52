_BASE_: reploss_R50.yaml
OUTPUT_DIR: output/CityPersons/reploss_R50_x1.3
INPUT:
  MIN_SIZE_TRAIN: [1331]
  MIN_SIZE_TEST: 1331
