# Any Python serves here: it only installs uv, which finds or downloads the version in .python-version.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CONSTRAINTS ?= constraints.txt
PYTHON_VERSION := $(shell cat .python-version)
OWN_UV := .venv-uv/bin/uv
UV := $(or $(shell command -v uv),$(OWN_UV))
OVERRIDES := --overrides rtvoice/overrides.txt
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraints $(CONSTRAINTS) $(OVERRIDES) --editable

.PHONY: start test test-browser test-evaluation test-fleet test-large test-nemo test-transports lint perf proto constraints

start: $(VENV)/.installed
	@exec $(BIN)/rtvoice start $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/pytest -m "not large and not browser" $(ARGS)
	@echo "Skipped tests/browser, which needs Chromium and Node: run it with make test-browser"

test-browser: $(VENV)/.installed-test
	$(BIN)/pytest tests/browser $(ARGS)

# One conversation in real time over every transport. The local one needs PulseAudio and PortAudio.
test-transports: $(VENV)/.installed-test
	$(BIN)/pytest tests/transports $(ARGS)

# Plays whole scenarios in real time.
test-evaluation: $(VENV)/.installed-test
	$(BIN)/pytest tests/evaluation $(ARGS)

# Starts Ray several times, which takes minutes.
test-fleet: $(VENV)/.installed-test
	$(BIN)/pytest tests/fleet $(ARGS)

# Needs a model of 3.4 GB.
test-large: $(VENV)/.installed-test
	$(BIN)/pytest -m large $(ARGS)

# NeMo caps the versions of several packages, so it has an environment of its own.
test-nemo:
	$(MAKE) VENV=.venv-nemo CONSTRAINTS=constraints-nemo.txt .venv-nemo/.installed-test-nemo
	.venv-nemo/bin/pytest tests/nemo $(ARGS)

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

perf: $(VENV)/.installed-perf

# Run outside the checkout, where pyenv would demand the version in .python-version.
$(OWN_UV):
	@echo "Installing uv into .venv-uv"
	cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet uv

# An environment of another Python version is replaced only if it is one of the checkout's own.
$(BIN)/python$(PYTHON_VERSION): | $(filter $(OWN_UV),$(UV))
	$(UV) venv --quiet --seed $(if $(filter .venv%,$(VENV)),--clear) --python $(PYTHON_VERSION) $(VENV)

$(VENV)/.installed: setup.cfg $(CONSTRAINTS) | $(BIN)/python$(PYTHON_VERSION)
	@echo "Installing rtvoice into $(VENV)"
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-%: setup.cfg $(CONSTRAINTS) | $(BIN)/python$(PYTHON_VERSION)
	@echo "Installing rtvoice[$*] into $(VENV)"
	$(INSTALL) ".[$*]"
	@touch $@

# The generator's version sets the oldest protobuf that can load the result, and Pipecat needs protobuf 6.
proto: $(VENV)/.installed
	$(BIN)/uv tool run --from grpcio-tools==1.81.2 python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. rtvoice/wire/frames.proto

# Pins the latest release of each package that the others allow.
constraints: $(VENV)/.installed
	$(call compile,test,constraints.txt)
	$(call compile,test-nemo,constraints-nemo.txt)

compile = $(BIN)/uv pip compile --quiet --upgrade --no-annotate --no-header $(OVERRIDES) --extra $(1) -o $(2) setup.cfg
