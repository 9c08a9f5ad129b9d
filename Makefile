PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
SAMPLE_PHOTO = $(shell $(BIN)/python -c \
	"from importlib.resources import files; print(files('skimage') / 'data/astronaut.png')")

.PHONY: demo test test-migraphx test-install lint docs

demo: $(INSTALLED)
	$(BIN)/yolo-rocm detect "$(or $(IMAGE),$(SAMPLE_PHOTO))"

test: $(INSTALLED)
	$(BIN)/python -m pytest $(ARGS)

test-migraphx: $(BIN)/python-migraphx
	$(BIN)/python-migraphx -m pytest -m migraphx $(ARGS)

test-install: $(INSTALLED)
	$(BIN)/python -m pytest -m install $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python -m tests.support.option_reference > docs/options.md

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

$(BIN)/python-migraphx: $(INSTALLED) $(wildcard tests/migraphx_rig/*.*)
	$(BIN)/python tests/migraphx_rig/install.py $(VENV)/migraphx
