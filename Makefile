PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
SAMPLE_PHOTO = $(shell $(BIN)/python -c \
	"from importlib.resources import files; print(files('skimage') / 'data/astronaut.png')")

.PHONY: demo test test-migraphx test-install lint docs mediamtx bench-memory

demo: $(INSTALLED)
	$(BIN)/yolo-rocm detect "$(or $(IMAGE),$(SAMPLE_PHOTO))"

test: $(INSTALLED)
	PATH="$(abspath $(VENV))/mediamtx/bin:$$PATH" $(BIN)/python -m pytest $(ARGS)

test-migraphx: $(BIN)/python-migraphx
	$(BIN)/python-migraphx -m pytest -m migraphx $(ARGS)

test-install: $(INSTALLED)
	$(BIN)/python -m pytest -m install $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-memory: $(INSTALLED)
	$(BIN)/python -m benchmarks.memory "$(YOLO_ROCM_TEST_DATA)"

docs: $(INSTALLED)
	$(BIN)/python -m tests.support.option_reference > docs/options.md

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

# The RTSP server for the camera tests, which skip without it.
mediamtx: $(VENV)/mediamtx
$(VENV)/mediamtx: | $(INSTALLED)
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge mediamtx

$(BIN)/python-migraphx: $(INSTALLED) $(wildcard tests/migraphx_rig/*.*)
	$(BIN)/python tests/migraphx_rig/install.py $(VENV)/migraphx
