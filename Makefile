# Each target does its own set-up, in a virtual environment. All it needs is Python 3.10 or later.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
GPU_TESTS = tests/conformance tests/compat tests/cuda tests/test_lm_sampling.py \
	$(wildcard tests/test_examples*.py)

.PHONY: demo test test-platforms bench bench-api check-cuda test-gpu bench-gpu

# Train on the prose that ships with Python for about half a minute, then sample from the model.
demo: $(VENV)/installed-fast
	$(BIN)/python -m tinyrnn train --steps 2500 --out demo.npz --overwrite
	$(BIN)/python -m tinyrnn sample demo.npz --prime "The " --temperature 0.7 --length 600

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest

# Windows, ARM, Python 3.14 and Colab's versions; see docs/platforms.md. ARGS=windows selects one.
test-platforms:
	PYTHON=$(PYTHON) .ci/test-platforms $(ARGS)

# Against PyTorch and JAX; see docs/speed.md. ARGS="fixed --threads 1" passes options.
bench: $(VENV)/installed-bench
	$(BIN)/python benchmarks/run.py $(ARGS)

# Time every other API against PyTorch's, on a typical input and on one ten times as large.
bench-api: $(VENV)/installed-bench
	$(BIN)/python benchmarks/api_benchmarks.py $(ARGS)

# With no GPU: run the CUDA kernels on the CPU (this needs g++), then compile each one with NVRTC.
FAKE_CUPY = PYTHONPATH=$(CURDIR)/tests/cuda/fake_cupy FAKE_CUPY_BUILD_DIRECTORY=$(CURDIR)/build/cuda

check-cuda: $(VENV)/installed-check-cuda
	rm -f build/cuda/*.cu
	$(FAKE_CUPY) $(BIN)/python -m pytest $(GPU_TESTS) --backend cupy
	$(FAKE_CUPY) FAKE_CUPY_DEVICE=H100 $(BIN)/python -m pytest tests/cuda/test_kernels.py --backend cupy
	$(BIN)/python tests/cuda/compile_with_nvrtc.py build/cuda

# With a GPU. These install nothing: they use $(PYTHON) with its own CuPy, pytest and PyTorch.
CHECKOUT_PYTHON = \
	PYTHONPATH=$(CURDIR):$(CURDIR)/build/path$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON)

test-gpu: build/path/tinyrnn_backends
	$(CHECKOUT_PYTHON) -m tinyrnn backends
	$(CHECKOUT_PYTHON) -m pytest $(GPU_TESTS) --backend cupy

bench-gpu: build/path/tinyrnn_backends
	$(CHECKOUT_PYTHON) benchmarks/run.py --gpu $(ARGS)

build/path/tinyrnn_backends:
	mkdir -p build/path
	ln -sfn ../../backends $@

# The set-up is repeated only if it never finished, or if setup.cfg has changed.
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: setup.cfg | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[fast,$*]'
	touch $@
