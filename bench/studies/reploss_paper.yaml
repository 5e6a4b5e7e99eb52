# The RepLoss paper's CityPersons table. Its figures are on val, since the test split has no annotations.
config: CityPersons/baseline_R50.yaml
datasets: {validation: citypersons_val}
arms:
  baseline: {}
  repgt: {config: CityPersons/repgt_R50.yaml}
  repbox: {config: CityPersons/repbox_R50.yaml}
  reploss: {config: CityPersons/reploss_R50.yaml}
  reploss_x1.3: {config: CityPersons/reploss_R50_x1.3.yaml}
  reploss_x1.5: {config: CityPersons/reploss_R50_x1.5.yaml}
