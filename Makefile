CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
PREFIX := $(CURDIR)/.venv
BIN := .venv/bin
READY := .venv/.ready

.PHONY: env demo test lint

env: $(READY)

$(READY): environment.yml pyproject.toml setup.py
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda, then run make again." >&2; exit 1; }
	if test -d .venv/conda-meta; then "$(CONDA)" env update --prefix "$(PREFIX)" --file environment.yml; \
	else "$(CONDA)" env create --yes --prefix "$(PREFIX)" --file environment.yml; fi
	$(BIN)/python -m pip install --quiet --root-user-action=ignore --editable .
	touch $@

demo: $(READY)
	$(BIN)/python projects/RepLoss/demo.py

test: $(READY)
	$(BIN)/python -m pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
