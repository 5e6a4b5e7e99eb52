_BASE_: [../Models/R50_FPN.yaml, Base.yaml]
OUTPUT_DIR: output/CityPersons/reploss_R50_FPN
