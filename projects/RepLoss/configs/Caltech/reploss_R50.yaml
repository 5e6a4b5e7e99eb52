_BASE_: [../Models/R50.yaml, Base.yaml]
OUTPUT_DIR: output/Caltech/reploss_R50
