# The OR-CNN paper's CityPersons table. Its figures are on val, since the test split has no annotations.
config: CityPersons/baseline_VGG16_x1.3.yaml
datasets: {validation: citypersons_val}
arms:
  baseline_x1.3: {}
  aggregation_x1.3: {config: CityPersons/aggregation_VGG16_x1.3.yaml}
  part_pooling_x1.3: {config: CityPersons/part_pooling_VGG16_x1.3.yaml}
  orcnn_x1.3: {config: CityPersons/orcnn_VGG16_x1.3.yaml}
  baseline: {config: CityPersons/baseline_VGG16.yaml}
  orcnn: {config: CityPersons/orcnn_VGG16.yaml}
