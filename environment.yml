name: reploss
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Detectron2's newest build. `make test-newest` tests the rest under .python-version.
  - python=3.12
  # The Makefile sees to a CUDA build where there is an NVIDIA driver.
  - detectron2=0.6
  # Triton builds its launcher with a C compiler.
  - gcc
  # OpenCV's wheel, which ultralytics needs, expects these of the system.
  - libgl
  - libglib
  - libxcb
  - matplotlib-base
  - numba
  - scipy
  - mypy
  - pytest
  - ruff
  - types-pyyaml
  - types-tabulate
  - pip
