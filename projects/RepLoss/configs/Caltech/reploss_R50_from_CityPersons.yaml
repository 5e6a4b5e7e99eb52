_BASE_: reploss_R50.yaml
OUTPUT_DIR: output/Caltech/reploss_R50_from_CityPersons
MODEL:
  WEIGHTS: output/CityPersons/reploss_R50/model_final.pth
