# Each target makes the environment that it needs, in $(VENV).
PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test test-slow test-tensorflow test-cloud lint

demo: $(VENV)/.installed
	@$(VENV)/bin/jaxspeech demo

test: $(VENV)/.installed-test
	$(VENV)/bin/python -m tests.isolated -n 2 --dist=loadfile --no-loadscope-reorder

test-slow: $(VENV)/.installed-test
	$(VENV)/bin/python -m tests.isolated -n 2 -m slow

# TensorFlow and libtpu change how other libraries behave, so each has an environment of its own.
test-tensorflow:
	$(MAKE) VENV=$(VENV)-tensorflow $(addprefix $(VENV)-tensorflow/.installed-,test saved-model)
	$(VENV)-tensorflow/bin/python -m tests.isolated -m tensorflow

# It needs gcloud, shellcheck and ssh-keygen. The launcher's workers install from these wheels, offline.
WHEELS = $(abspath $(VENV)-cloud/wheels)
test-cloud:
	$(MAKE) VENV=$(VENV)-cloud $(addprefix $(VENV)-cloud/.installed-,test tpu)
	$(VENV)-cloud/bin/python -m pip wheel --quiet --wheel-dir $(WHEELS) '.[tpu]' setuptools uv
	JAX_PLATFORMS=cpu PIP_NO_INDEX=1 PIP_FIND_LINKS=$(WHEELS) UV_OFFLINE=1 UV_FIND_LINKS=$(WHEELS) \
	    $(VENV)-cloud/bin/python -m tests.isolated -m cloud

lint: $(VENV)/.installed-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	@touch $@
