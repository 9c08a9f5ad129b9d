PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
TORCH ?= torch==2.13.0
PEER_PYTHON ?= $(VENV)/peers/bin/python
DVR_SCAN ?= $(VENV)/dvr-scan/bin/dvr-scan
JOBS ?= auto
PYTEST := -m pytest --numprocesses $(JOBS) --dist worksteal
EXPORTS ?= build/exports
BUNDLE := build/bench-bundle
PHOTOS = "$(YOLO_ROCM_TEST_DATA)/photos"
LAVAPIPE := $(abspath $(VENV))/lavapipe
SAMPLE_PHOTO = $(shell $(BIN)/python -c \
	"from importlib.resources import files; print(files('skimage') / 'data/astronaut.png')")

# The tests start hundreds of Python processes, which would each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-migraphx test-amd test-services test-engines test-ray test-install lint docs
.PHONY: emulator engines mediamtx geckodriver programs
.PHONY: bench bench-bundle bench-migraphx bench-memory bench-precision bench-serve bench-scale bench-ray
.PHONY: bench-blur bench-counting bench-motion bench-savings bench-then bench-tracking bench-watch
.PHONY: bench-history
.PHONY: test-ultralytics check-families check-lowering exports

demo: $(INSTALLED)
	$(BIN)/yolo-rocm detect "$(or $(IMAGE),$(SAMPLE_PHOTO))"

test: $(INSTALLED)
	PATH="$(abspath $(VENV))/mediamtx/bin:$$PATH" $(BIN)/python $(PYTEST) $(ARGS)

test-services: $(INSTALLED) mediamtx geckodriver
	PATH="$(abspath $(VENV))/mediamtx/bin:$(abspath $(VENV))/geckodriver/bin:$$PATH" \
	$(BIN)/python $(PYTEST) -m services $(ARGS)

test-migraphx: emulator
	$(BIN)/python-emulated $(PYTEST) -m migraphx $(ARGS)

test-amd: emulator $(PEER_PYTHON)
	$(PEER_PYTHON) -m conformance.run_ultralytics $(PHOTOS) "$(EXPORTS)" yolov10n yolov8n-obb
	EXPORTS="$(EXPORTS)" $(BIN)/python-emulated $(PYTEST) -m 'migraphx or amd' $(ARGS)

test-engines: engines $(LAVAPIPE)
	LD_LIBRARY_PATH=$(LAVAPIPE)/loader \
	VK_DRIVER_FILES=$(LAVAPIPE)/share/vulkan/icd.d/lvp_icd.x86_64.json \
	$(BIN)/python $(PYTEST) -m 'engines and not gpu' $(ARGS)

test-ray: $(INSTALLED) $(VENV)/seaweedfs
	PATH="$(abspath $(VENV))/seaweedfs/bin:$$PATH" $(BIN)/python -m pytest -m ray $(ARGS)

test-ultralytics: $(INSTALLED) $(PEER_PYTHON)
	PATH="$(abspath $(dir $(PEER_PYTHON))):$$PATH" $(BIN)/python -m pytest -m ultralytics $(ARGS)

test-install: $(INSTALLED)
	$(BIN)/python -m pytest -m install $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A checkout that has the bundle and no environment of its own runs the GPU rows with no network.
ifneq ($(and $(findstring --gpu,$(ARGS)),$(wildcard $(BUNDLE)),$(if $(wildcard $(INSTALLED)),,yes)),)
bench:
	$(PYTHON) -m benchmarks.offline $(ARGS)
else
bench: $(VENV)/.engines $(PEER_PYTHON)
	$(BIN)/python -m benchmarks.peers "$(YOLO_ROCM_TEST_DATA)" --peer-python $(PEER_PYTHON) $(ARGS)
	$(if $(ARGS),,$(MAKE) bench-motion)
endif

bench-bundle:
	$(PYTHON) -m benchmarks.bundle "$(YOLO_ROCM_TEST_DATA)" $(ARGS)

bench-migraphx: emulator
	$(BIN)/python-emulated -m benchmarks.migraphx "$(YOLO_ROCM_TEST_DATA)"

bench-precision: $(VENV)/.engines
	$(BIN)/python -m benchmarks.precision "$(YOLO_ROCM_TEST_DATA)" $(ARGS)

bench-serve: $(INSTALLED)
	$(BIN)/python -m benchmarks.serve "$(YOLO_ROCM_TEST_DATA)" $(ARGS)

bench-ray: $(INSTALLED)
	$(BIN)/python -m benchmarks.ray "$(YOLO_ROCM_TEST_DATA)" $(ARGS)

bench-scale: $(INSTALLED)
	$(BIN)/python -m benchmarks.scale "$(YOLO_ROCM_TEST_DATA)"
	$(BIN)/python -m benchmarks.ceiling

bench-memory: $(INSTALLED)
	$(BIN)/python -m benchmarks.memory "$(YOLO_ROCM_TEST_DATA)"

bench-watch: $(INSTALLED) $(VENV)/mediamtx
	PATH="$(abspath $(VENV))/mediamtx/bin:$$PATH:/usr/sbin" \
	$(BIN)/python -m benchmarks.watch "$(YOLO_ROCM_TEST_DATA)" $(ARGS)

bench-history: $(INSTALLED)
	$(BIN)/python -m benchmarks.history $(ARGS)

bench-blur: $(INSTALLED) $(VENV)/deface/bin/deface
	$(BIN)/python -m benchmarks.blur "$(YOLO_ROCM_TEST_DATA)" $(VENV)/deface/bin/python

$(VENV)/deface/bin/deface: | $(INSTALLED)
	$(PYTHON) -m venv $(VENV)/deface
	$(VENV)/deface/bin/pip install --quiet deface==1.5.0 onnx onnxruntime

bench-then: $(INSTALLED) $(PEER_PYTHON)
	$(BIN)/python -m benchmarks.then "$(YOLO_ROCM_TEST_DATA)" $(PEER_PYTHON)

bench-motion: $(INSTALLED) $(VENV)/mediamtx $(DVR_SCAN)
	$(BIN)/python -m benchmarks.scan "$(YOLO_ROCM_TEST_DATA)" --dvr-scan $(DVR_SCAN)
	PATH="$(abspath $(VENV))/mediamtx/bin:$$PATH" \
	$(BIN)/python -m benchmarks.quiet_cameras "$(YOLO_ROCM_TEST_DATA)"

bench-savings: $(VENV)/.engines
	$(BIN)/python -m benchmarks.savings "$(YOLO_ROCM_TEST_DATA)"

bench-tracking: $(INSTALLED)
	$(BIN)/python -m benchmarks.tracking
	$(BIN)/python -m benchmarks.camera_motion "$(YOLO_ROCM_TEST_DATA)"

# trackers asks for the OpenCV that has a GUI, which would overwrite ours.
bench-counting: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --no-deps trackers==2.6.1
	$(BIN)/python -m benchmarks.counting "$(YOLO_ROCM_TEST_DATA)"

check-families: $(INSTALLED) exports
	$(BIN)/python -m conformance.families $(PHOTOS) "$(EXPORTS)" $(ARGS)

check-lowering: emulator exports
	$(BIN)/python-emulated -m conformance.lowering "$(YOLO_ROCM_TEST_DATA)" "$(EXPORTS)" $(ARGS)

exports: $(PEER_PYTHON)
	$(PEER_PYTHON) -m conformance.run_ultralytics $(PHOTOS) "$(EXPORTS)"

docs: $(INSTALLED)
	$(BIN)/python -m tests.support.option_reference > docs/options.md

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

programs: mediamtx geckodriver $(VENV)/seaweedfs $(LAVAPIPE)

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
emulator: $(INSTALLED)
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
	$(PYTHON) -m venv $(VENV)/peers
	$@ -m pip install --quiet --requirement benchmarks/peers.txt

# It brings an OpenCV of its own, which would overwrite that of the other peers.
$(VENV)/dvr-scan/bin/dvr-scan: | $(INSTALLED)
	$(PYTHON) -m venv $(VENV)/dvr-scan
	$(@D)/python -m pip install --quiet dvr-scan==1.8.2.1

include deploy/checks.mk
