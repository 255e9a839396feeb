PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --constraint constraints.txt
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo test test-slow test-gpu lint bench bench-gpu

install: .venv/installed

# Where fairseq has no wheel, it is compiled against the torch installed here and without its
# CUDA extensions, which we do not use. An isolated build would download a second torch.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --upgrade pip setuptools wheel cython numpy torch
	env -u CUDA_HOME $(PIP) --no-build-isolation fairseq-fixed
	$(PIP) --no-build-isolation --editable ".[dev]"
	touch $@

demo: install
	examples/demo/run.sh out/demo

test: install
	$(BIN)/python -m pytest -m "not slow and not gpu"

test-slow: install
	$(BIN)/python -m pytest -m "slow and not gpu"

test-gpu: install
	HF_HUB_OFFLINE=1 $(BIN)/python -m pytest -m gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# DATA holds the Multi30k lists that docs/performance.md describes.
bench: install
	$(PIP) --no-build-isolation --editable ".[bench]"
	$(BIN)/python benchmarks/speed.py $(DATA)

bench-gpu: install
	HF_HUB_OFFLINE=1 $(BIN)/python benchmarks/gpu.py
