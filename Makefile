PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The command that installs into VENV, with any flags.
PIP_INSTALL ?= $(BIN)/pip install
INSTALL = $(PIP_INSTALL) --quiet --constraint constraints.txt --editable
# The tests' PyTorch, for pip. A CPU build will do, so it is not among the constraints.
TORCH ?= torch==2.13.0
# Likewise. A GPU build of PyTorch chooses the version.
TRITON ?= 'triton>=3.5,<3.10'
# What `make run` tunes, with any flags of `tunery tune`.
INPUT ?= demo
# Real MIOpen, hipBLASLt and hiprtc on a null device. Setting it up needs root and takes 2 GB.
ROCM_NULL ?= ../shared/tools/rocm-null
ROCM_NULL_ROOT ?= $(HOME)/.cache/tunery/rocm-null

.PHONY: run test lint test-models test-triton test-gpu test-rocm test-slurm constraints

run: $(VENV)/.installed
	$(BIN)/tunery tune $(INPUT)

# The tests start hundreds of Python processes, each of which would compile the source if it may not write bytecode.
# The longest tests mostly wait, so three workers suit two cores.
test: $(VENV)/.installed-dev $(VENV)/.torch
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 3 --dist worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache

# In an environment of its own, as torchvision brings its own PyTorch.
test-models:
	$(PYTHON) -m venv $(VENV)/models
	$(VENV)/models/bin/pip install --quiet --editable '.[onnx]' hypothesis onnxscript pytest torchvision transformers
	$(VENV)/models/bin/pytest -m models tests/test_model_zoo.py

test-triton: $(VENV)/.installed-dev $(VENV)/.torch
	$(BIN)/pytest -m triton -n 2 --dist loadfile

test-gpu: $(VENV)/.installed-dev $(VENV)/.torch
	$(BIN)/pytest -m gpu

test-rocm: $(VENV)/.installed-dev $(VENV)/.torch $(VENV)/.installed-amd $(ROCM_NULL_ROOT)/opt/rocm-null/lib/libnullhip_blaslt.so
	ROCM_NULL=$(abspath $(ROCM_NULL)) ROCM_NULL_ROOT=$(abspath $(ROCM_NULL_ROOT)) $(BIN)/pytest -m rocm -n 2

# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
test-slurm: $(VENV)/.installed-dev $(VENV)/.torch
	$(BIN)/pytest -m slurm

# Again when the tool has changed: kernels do not execute in a folder from before that mode.
$(ROCM_NULL_ROOT)/opt/rocm-null/lib/libnoasm.so: $(wildcard $(ROCM_NULL)/src/*)
	command -v debootstrap || (apt-get update && apt-get install -y debootstrap)
	$(ROCM_NULL)/setup.sh $(ROCM_NULL_ROOT)

$(ROCM_NULL_ROOT)/opt/rocm-null/lib/libnullhip_blaslt.so: $(ROCM_NULL_ROOT)/opt/rocm-null/lib/libnoasm.so
	$(ROCM_NULL)/setup-hipblaslt.sh $(ROCM_NULL_ROOT)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.torch: | $(VENV)/.installed-dev
	$(BIN)/pip install --quiet --no-compile $(TORCH) $(TRITON)
	touch $@

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[$*]'
	touch $(VENV)/.installed $@

# Pins the newest versions that work together on Python 3.11 and later. Needs uv.
constraints:
	uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-annotate --no-header \
		--extra amd --extra dev --extra kuberay --extra nvidia --extra onnx --output-file constraints.txt pyproject.toml
