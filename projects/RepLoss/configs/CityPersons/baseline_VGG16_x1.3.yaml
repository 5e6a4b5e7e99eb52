_BASE_: baseline_VGG16.yaml
OUTPUT_DIR: output/CityPersons/baseline_VGG16_x1.3
INPUT:
  MIN_SIZE_TRAIN: [1331]
  MIN_SIZE_TEST: 1331
