_BASE_: [../Models/VGG16.yaml, Base.yaml]
OUTPUT_DIR: output/CityPersons/baseline_VGG16
SOLVER:
  MAX_ITER: 60000
  STEPS: [40000]
