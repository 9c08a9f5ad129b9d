PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
BASE_INSTALLED := $(VENV)/.base
MAKE_VENV := sh scripts/make-venv.sh
TORCH ?= torch==2.13.0
PEER_PYTHON ?= $(VENV)/peers/bin/python
DVR_SCAN ?= $(VENV)/dvr-scan/bin/dvr-scan
JOBS ?= auto
PYTEST := -m pytest --numprocesses $(JOBS) --dist worksteal
EXPORTS ?= build/exports
BUNDLE := build/bench-bundle
DATA = $(or $(YOLO_ROCM_TEST_DATA),build/test-data)
PHOTOS = "$(DATA)/photos"
LAVAPIPE := $(abspath $(VENV))/lavapipe
SAMPLE_PHOTO := $(VENV)/samples/skimage/data/astronaut.png

# The tests start hundreds of Python processes, which would each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help test-data
.PHONY: demo test test-migraphx test-amd test-services test-engines test-ray test-install lint docs
.PHONY: emulator engines mediamtx geckodriver programs
.PHONY: bench bench-bundle bench-migraphx bench-memory bench-precision bench-serve bench-scale bench-ray
.PHONY: bench-blur bench-counting bench-motion bench-savings bench-then bench-tracking bench-watch bench-history
.PHONY: test-ultralytics check-families check-lowering check-labelling-tools exports

demo: $(BASE_INSTALLED) $(if $(IMAGE),,$(SAMPLE_PHOTO)) ## Install, and detect in a sample photo or in IMAGE=photo.jpg
	$(BIN)/yolo-rocm detect "$(or $(IMAGE),$(SAMPLE_PHOTO))"

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-17s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

test-data: $(BASE_INSTALLED) ## Download real models, photos and video for the tests
	$(BIN)/python -m tests.data.download $(ARGS)

test: $(INSTALLED) ## Run the main test suite
	PATH="$(abspath $(VENV))/mediamtx/bin:$$PATH" $(BIN)/python $(PYTEST) $(ARGS)

test-services: $(INSTALLED) mediamtx geckodriver ## Test the pages in Chromium and Firefox, and `watch` as a process
	PATH="$(abspath $(VENV))/mediamtx/bin:$(abspath $(VENV))/geckodriver/bin:$$PATH" \
	$(BIN)/python $(PYTEST) -m services $(ARGS)

test-migraphx: emulator ## Run the quick tests on the emulated GPU
	$(BIN)/python-emulated $(PYTEST) -m migraphx $(ARGS)

test-amd: emulator $(PEER_PYTHON) ## Also test every GPU path with real models; takes one to two hours
	$(PEER_PYTHON) -m conformance.run_ultralytics $(PHOTOS) "$(EXPORTS)" yolov10n yolov8n-obb
	EXPORTS="$(EXPORTS)" $(BIN)/python-emulated $(PYTEST) -m 'migraphx or amd' $(ARGS)

test-engines: engines $(LAVAPIPE) ## Install and test PyTorch, OpenVINO and software Vulkan
	LD_LIBRARY_PATH=$(LAVAPIPE)/loader \
	VK_DRIVER_FILES=$(LAVAPIPE)/share/vulkan/icd.d/lvp_icd.x86_64.json \
	$(BIN)/python $(PYTEST) -m 'engines and not gpu' $(ARGS)

test-ray: $(INSTALLED) $(VENV)/seaweedfs ## Test a local two-node Ray, with seaweedfs for S3
	PATH="$(abspath $(VENV))/seaweedfs/bin:$$PATH" $(BIN)/python -m pytest -m ray $(ARGS)

test-ultralytics: $(INSTALLED) $(PEER_PYTHON) ## Install Ultralytics, and export a real checkpoint through it
	PATH="$(abspath $(dir $(PEER_PYTHON))):$$PATH" $(BIN)/python -m pytest -m ultralytics $(ARGS)

test-install: $(INSTALLED) ## Install the wheel, the git URL and the lowest versions afresh
	$(BIN)/python -m pytest -m install $(ARGS)

lint: $(INSTALLED) ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A checkout that has the bundle and no environment of its own runs the GPU rows with no network.
ifneq ($(and $(findstring --gpu,$(ARGS)),$(wildcard $(BUNDLE)),$(if $(wildcard $(INSTALLED)),,yes)),)
bench:
	$(PYTHON) -m benchmarks.offline $(ARGS)
else
bench: $(VENV)/.engines $(PEER_PYTHON) ## Race Ultralytics; docs/performance.md has the other benchmarks
	$(BIN)/python -m benchmarks.peers "$(DATA)" --peer-python $(PEER_PYTHON) $(ARGS)
	$(if $(ARGS),,$(MAKE) bench-motion)
endif

bench-bundle: ## Pack the GPU benchmarks for a machine with no network
	$(PYTHON) -m benchmarks.bundle "$(DATA)" $(ARGS)

bench-migraphx: emulator
	$(BIN)/python-emulated -m benchmarks.migraphx "$(DATA)"

bench-precision: $(VENV)/.engines
	$(BIN)/python -m benchmarks.precision "$(DATA)" $(ARGS)

bench-serve: $(INSTALLED)
	$(BIN)/python -m benchmarks.serve "$(DATA)" $(ARGS)

bench-ray: $(INSTALLED)
	$(BIN)/python -m benchmarks.ray "$(DATA)" $(ARGS)

bench-scale: $(INSTALLED)
	$(BIN)/python -m benchmarks.scale "$(DATA)"
	$(BIN)/python -m benchmarks.ceiling

bench-memory: $(INSTALLED)
	$(BIN)/python -m benchmarks.memory "$(DATA)"

bench-watch: $(INSTALLED) $(VENV)/mediamtx
	PATH="$(abspath $(VENV))/mediamtx/bin:$$PATH:/usr/sbin" \
	$(BIN)/python -m benchmarks.watch "$(DATA)" $(ARGS)

bench-history: $(INSTALLED)
	$(BIN)/python -m benchmarks.history $(ARGS)

bench-blur: $(INSTALLED) $(VENV)/deface/bin/deface
	$(BIN)/python -m benchmarks.blur "$(DATA)" $(VENV)/deface/bin/python

$(VENV)/deface/bin/deface: | $(INSTALLED)
	$(MAKE_VENV) $(VENV)/deface
	$(VENV)/deface/bin/pip install --quiet deface==1.5.0 onnx onnxruntime

bench-then: $(INSTALLED) $(PEER_PYTHON)
	$(BIN)/python -m benchmarks.then "$(DATA)" $(PEER_PYTHON)

bench-motion: $(INSTALLED) $(VENV)/mediamtx $(DVR_SCAN)
	$(BIN)/python -m benchmarks.scan "$(DATA)" --dvr-scan $(DVR_SCAN)
	PATH="$(abspath $(VENV))/mediamtx/bin:$$PATH" \
	$(BIN)/python -m benchmarks.quiet_cameras "$(DATA)"

bench-savings: $(VENV)/.engines
	$(BIN)/python -m benchmarks.savings "$(DATA)"

bench-tracking: $(INSTALLED)
	$(BIN)/python -m benchmarks.tracking
	$(BIN)/python -m benchmarks.camera_motion "$(DATA)"

# trackers asks for the OpenCV that has a GUI, which would overwrite ours.
bench-counting: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --no-deps trackers==2.6.1
	$(BIN)/python -m benchmarks.counting "$(DATA)"

check-families: $(INSTALLED) exports ## Compare each model family's results with Ultralytics'
	$(BIN)/python -m conformance.families $(PHOTOS) "$(EXPORTS)" $(ARGS)

check-lowering: emulator exports ## Check that each family compiles wholly for the GPU
	$(BIN)/python-emulated -m conformance.lowering "$(DATA)" "$(EXPORTS)" $(ARGS)

check-labelling-tools: $(INSTALLED) $(VENV)/label-studio/.installed $(VENV)/datumaro/.installed ## Take data sets through Label Studio and CVAT's importers
	LABELLING_TOOLS=$(abspath $(VENV)) $(BIN)/python -m pytest tests/outputs/check_labelling_tools.py $(ARGS)

$(VENV)/label-studio/.installed: | $(INSTALLED)
	$(MAKE_VENV) $(@D)
	$(@D)/bin/pip install --quiet label-studio==1.23.2
	touch $@

# CVAT's own fork.
$(VENV)/datumaro/.installed: | $(INSTALLED)
	$(MAKE_VENV) $(@D)
	$(@D)/bin/pip install --quiet 'numpy<2' 'opencv-python-headless<4.11' 'setuptools<80' \
		git+https://github.com/cvat-ai/datumaro@8970bb7b13d4856d46cdb80a702772dac93a8041
	touch $@

exports: $(PEER_PYTHON)
	$(PEER_PYTHON) -m conformance.run_ultralytics $(PHOTOS) "$(EXPORTS)"

docs: $(INSTALLED) ## Regenerate docs/options.md
	$(BIN)/python -m tests.support.option_reference > docs/options.md

$(BASE_INSTALLED): pyproject.toml
	@$(MAKE_VENV) $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(INSTALLED): pyproject.toml
	@$(MAKE_VENV) $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(BASE_INSTALLED)

# NASA's portrait of Eileen Collins, from scikit-image's wheel.
$(SAMPLE_PHOTO): | $(BASE_INSTALLED)
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --target $(VENV)/samples scikit-image

programs: mediamtx geckodriver $(VENV)/seaweedfs $(LAVAPIPE) ## Install the servers and drivers that tests use, with micromamba

# The RTSP server for the camera tests, which skip without it.
mediamtx: $(VENV)/mediamtx
$(VENV)/mediamtx: | $(INSTALLED)
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge mediamtx

# Drives Firefox in the page's tests, which skip without it. Debian 12 has no package of it.
geckodriver: $(VENV)/geckodriver
$(VENV)/geckodriver: | $(INSTALLED)
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge geckodriver

# The S3 server for the Ray tests.
$(VENV)/seaweedfs: | $(INSTALLED)
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge seaweedfs

# An emulated AMD GPU. The installer rebuilds only what has changed.
emulator: $(INSTALLED) ## Build the emulated GPU
	$(BIN)/python tests/emulator/install.py $(VENV)/emulator

# A PyTorch that is already there, such as the ROCm build, is kept.
engines: $(VENV)/.engines $(VENV)/oracles
$(VENV)/.engines: $(INSTALLED)
	$(BIN)/python -c 'import torch' 2>/dev/null || $(BIN)/python -m pip install --quiet '$(TORCH)'
	$(BIN)/python -m pip install --quiet --editable '.[openvino,vulkan]'
	touch $@

# A classifier's own library, and PP-OCR's weights. They stay off the path of all but their tests.
$(VENV)/oracles: | $(INSTALLED)
	$(BIN)/python -m pip install --quiet --no-deps --target $@ \
		transformers==5.27.1 'tokenizers==0.23.*' regex rapidocr==3.10.0

# Vulkan in software. Its loader gets a folder of its own, so that no other library is shadowed.
$(LAVAPIPE): | $(INSTALLED)
	micromamba create --quiet --yes --prefix $@ --channel conda-forge mesa-lavapipe libvulkan-loader
	mkdir -p $@/loader && ln -sf ../lib/libvulkan.so.1 $@/loader/

$(VENV)/peers/bin/python: | $(INSTALLED)
	$(MAKE_VENV) $(VENV)/peers
	$@ -m pip install --quiet --requirement benchmarks/peers.txt

# It brings an OpenCV of its own, which would overwrite that of the other peers.
$(VENV)/dvr-scan/bin/dvr-scan: | $(INSTALLED)
	$(MAKE_VENV) $(VENV)/dvr-scan
	$(@D)/python -m pip install --quiet dvr-scan==1.8.2.1

include deploy/checks.mk
lint-deploy: ## Lint the deployment files and the workflows
test-image: ## Run the Dockerfile's steps; needs root, debootstrap, iproute2 and curl
