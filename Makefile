# Every target installs what it needs into a local virtual environment. Needs Python 3.15 or later.

PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 2
BIN := $(VENV)/bin

.PHONY: demo test experiments lint clean

demo: $(VENV)/installed
	$(BIN)/ubercrunch crunch corpora/families.kb

test: $(VENV)/installed-dev
	$(BIN)/python tools/compile_kernels.py
	$(BIN)/python -m pytest -q --numprocesses $(WORKERS) --dist loadfile -rfEs

experiments: $(VENV)/installed-dev
	$(if $(CORPORA),,$(error give the directory that contains files/, as in: make experiments CORPORA=PATH))
	$(BIN)/python -m tools experiments "$(CORPORA)"

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

clean:
	rm -rf $(VENV) build dist *.egg-info

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/installed
