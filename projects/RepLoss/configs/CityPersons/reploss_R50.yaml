_BASE_: [../Models/R50.yaml, Base.yaml]
OUTPUT_DIR: output/CityPersons/reploss_R50
