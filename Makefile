CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
PREFIX := $(CURDIR)/.venv
BIN := .venv/bin
READY := .venv/.ready
PIP := $(BIN)/python -m pip install --quiet --root-user-action=ignore
EXTRAS := import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"], sep=",")
HAS_DRIVER := nvidia-smi -L >/dev/null 2>&1
HAS_CUDA_BUILD := ls .venv/conda-meta/detectron2-*-cuda*.json >/dev/null 2>&1
OLDEST_TRITON := .venv/triton-3.6.0
NEWEST := .venv/python-$(file < .python-version)

.PHONY: env demo test test-oldest-triton test-newest lint

env: $(READY)
	@if ! $(HAS_DRIVER); then :; \
	elif $(HAS_CUDA_BUILD); then \
	    $(BIN)/python -c 'import reploss_kernels as k; print("Loss backend on the GPU:", k.resolve_backend("auto", "cuda"))'; \
	else \
	    echo "WARNING: this machine has an NVIDIA driver, but the solver gave a CPU build of PyTorch, so nothing" \
	        "will use the GPU. 'make -B env' tries again and shows why; docs/gpu.md has the cures." >&2; \
	fi

$(READY): environment.yml pyproject.toml setup.py
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda, then run make again." >&2; exit 1; }
	if test -d .venv/conda-meta; then "$(CONDA)" env update --prefix "$(PREFIX)" --file environment.yml; \
	else "$(CONDA)" env create --yes --prefix "$(PREFIX)" --file environment.yml; fi
# The solver prefers a newer CPU build to an older CUDA build. If there is none, `env` says so.
	if $(HAS_DRIVER) && ! $(HAS_CUDA_BUILD); then \
	    "$(CONDA)" install --yes --prefix "$(PREFIX)" --override-channels --channel conda-forge \
	        "detectron2 0.6 cuda*" "pytorch >=2.10 cuda*" "torchvision * cuda*" || true; fi
# A CUDA build brings conda-forge's Triton, which lacks cuda.h and its own ptxas. PyPI's has both.
	version=$$(ls .venv/conda-meta | sed -n 's/^triton-\([0-9][^-]*\)-.*/\1/p'); \
	if test -n "$$version"; then $(PIP) --force-reinstall --no-deps "triton==$$version"; fi
# Detectron2 is built against conda's torch and torchvision, so pip must not replace them.
	$(BIN)/python -m pip list --format=freeze | grep -E '^torch(vision)?==' > .venv/constraints.txt
	$(PIP) --constraint .venv/constraints.txt --editable ".[$$($(BIN)/python -c '$(EXTRAS)')]"
	touch $@

demo: env
	$(BIN)/python projects/RepLoss/demo.py

test: env
	$(BIN)/python -m pytest

test-oldest-triton: env
	test -d $(OLDEST_TRITON) || $(PIP) --no-deps --target $(OLDEST_TRITON) $(subst -,==,$(notdir $(OLDEST_TRITON)))
	PYTHONPATH="$(CURDIR)/$(OLDEST_TRITON)" $(BIN)/python -m pytest tests/kernels -k "triton or trial or on_gpu"

# What `pip install .` gives: the newest Python and libraries, and no Detectron2.
test-newest: $(READY)
	test -d $(NEWEST) || "$(CONDA)" create --yes --prefix "$(CURDIR)/$(NEWEST)" --override-channels \
	    --channel conda-forge python=$(file < .python-version) pip libgl libglib libxcb
	$(NEWEST)/$(PIP:.venv/%=%) --upgrade --editable ".[$$($(BIN)/python -c '$(EXTRAS)')]" pytest pycocotools setuptools cloudpickle
	$(NEWEST)/bin/python -m pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
