# Each target makes the environment that it needs, in $(VENV). docs/contributing.md describes them.
PYTHON ?= python3
VENV ?= .venv
INSTALL ?= $(VENV)/bin/uv pip install --quiet --python $(VENV)/bin/python
COMMA = ,
DEVELOPMENT = $(VENV)/.installed-test,lint,docs
PYTEST = -m tests.isolated -n 2 --dist=worksteal

# uv compiles no bytecode, so without this every process would compile JAX's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-hub test-tensorflow test-cloud test-gpu-compiler test-accelerator lint docs

demo: $(VENV)/.installed
	@$(VENV)/bin/jaxspeech demo

test: $(DEVELOPMENT)
	$(VENV)/bin/python $(PYTEST)

test-slow: $(DEVELOPMENT)
	$(VENV)/bin/python $(PYTEST) -m slow

# These alone use the network, to download Whisper and the voices.
test-hub: $(DEVELOPMENT)
	$(VENV)/bin/python -m pytest -m hub

# TensorFlow, libtpu and CUDA change how other libraries behave, so each has an environment of its own.
test-tensorflow:
	$(MAKE) VENV=$(VENV)-tensorflow $(VENV)-tensorflow/.installed-test,saved-model
	$(VENV)-tensorflow/bin/python -m tests.isolated -m tensorflow

# It needs gcloud, shellcheck and ssh-keygen. The launcher's workers install from these wheels, offline.
WHEELS = $(abspath $(VENV)-cloud/wheels)
test-cloud:
	$(MAKE) VENV=$(VENV)-cloud $(VENV)-cloud/.installed-test,tpu
	$(VENV)-cloud/bin/python -m pip wheel --quiet --wheel-dir $(WHEELS) '.[tpu]' setuptools uv
	JAX_PLATFORMS=cpu PIP_NO_INDEX=1 PIP_FIND_LINKS=$(WHEELS) UV_OFFLINE=1 UV_FIND_LINKS=$(WHEELS) \
	    $(VENV)-cloud/bin/python -m tests.isolated -m cloud

test-gpu-compiler:
	$(MAKE) VENV=$(VENV)-cuda $(VENV)-cuda/.installed-test,cuda
	JAX_PLATFORMS=cpu $(VENV)-cuda/bin/python $(PYTEST) -m gpu_compiler

# For a machine with a GPU or TPU; on any other it checks the CPU. SUITE takes the benchmark's flags.
# PyTorch brings CUDA libraries of its own, which must not replace JAX's.
ACCELERATOR ?= $(if $(wildcard /dev/nvidia[0-9]* /dev/dxg),cuda,$(if $(wildcard /dev/accel[0-9]* /dev/vfio/[0-9]*),tpu,cpu))
TORCH ?= torch>=2.13
HERE = $(VENV)-$(ACCELERATOR)
PLATFORMS = $(if $(filter cpu,$(ACCELERATOR)),,$(ACCELERATOR)$(COMMA))cpu
PEER = $(if $(filter tpu,$(ACCELERATOR)),,$(VENV)-torch/.installed-peer)
test-accelerator: $(PEER)
	$(MAKE) VENV=$(HERE) $(HERE)/.installed-test$(if $(filter cpu,$(ACCELERATOR)),,$(COMMA)$(ACCELERATOR))
	JAX_PLATFORMS=$(PLATFORMS) $(HERE)/bin/python -m tests.isolated -q -m parity
	JAX_PLATFORMS=$(PLATFORMS) $(HERE)/bin/python -m experiments.benchmarks.suite \
	    $(if $(PEER),--torch_python=$(VENV)-torch/bin/python) $(SUITE)

$(VENV)-torch/.installed-peer:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet '$(TORCH)' numpy
	@touch $@

lint: $(DEVELOPMENT)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

docs: $(DEVELOPMENT)
	NO_MKDOCS_2_WARNING=1 $(VENV)/bin/mkdocs build --strict

$(VENV)/bin/uv:
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet uv

$(VENV)/.installed: setup.cfg | $(VENV)/bin/uv
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-%: setup.cfg | $(VENV)/bin/uv
	$(INSTALL) --editable '.[$*]'
	@touch $@
