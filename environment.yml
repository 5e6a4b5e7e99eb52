name: reploss
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  # The solver takes the CUDA build where it finds an NVIDIA driver, and the CPU build elsewhere.
  - detectron2=0.6
  - matplotlib-base
  - numba
  - scipy
  - mypy
  - pytest
  - ruff
  - types-pyyaml
  - types-tabulate
  - pip
