_BASE_: [../Models/VGG16.yaml, Base.yaml]
OUTPUT_DIR: output/Caltech/orcnn_VGG16_from_CityPersons
MODEL:
  WEIGHTS: output/CityPersons/orcnn_VGG16/model_final.pth
  ORCNN:
    RPN_COMPACTNESS_WEIGHT: 1.0
    HEAD_COMPACTNESS_WEIGHT: 1.0
    PART_POOLING: True
SOLVER:
  MAX_ITER: 120000
  STEPS: [80000]
