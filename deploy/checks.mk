# Checks of the Dockerfile, deploy/ and the workflows. The Makefile includes this.
LINTERS := $(abspath $(VENV))/linters
UNIT := $(LINTERS)/yolo-rocm.service

.PHONY: lint-deploy test-image

# systemd-analyze needs the unit's program to exist, and reports most mistakes with status 0.
lint-deploy: $(LINTERS)
	$(LINTERS)/bin/shellcheck deploy/*.sh scripts/*.sh .ci/run
	$(LINTERS)/bin/actionlint -shellcheck $(LINTERS)/bin/shellcheck .github/workflows/*.yml
	GPU=gfx1100 RENDER_GID=992 $(LINTERS)/bin/docker-compose --file deploy/compose.yaml config --quiet
	sed 's|^ExecStart=[^ ]*|ExecStart=/bin/true|' deploy/yolo-rocm.service > $(UNIT)
	systemd-analyze verify $(UNIT) > $(UNIT).log 2>&1 || { cat $(UNIT).log; false; }
	! grep yolo-rocm $(UNIT).log

# Needs root, debootstrap, iproute2, curl and YOLO_ROCM_TEST_DATA.
test-image: $(INSTALLED)
	$(BIN)/python -m pytest -m image tests/deploy $(ARGS)

$(LINTERS): | $(INSTALLED)
	micromamba create --quiet --yes --prefix $@ --channel conda-forge \
		actionlint docker-compose shellcheck
