PYTHON ?= python3
OLDEST_PYTHON ?= python3.12
WORKERS ?= 2
DEVICE ?= cuda
RESULTS ?= out/check-gpu.json
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --constraint constraints.txt
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Many images set this. The tests start hundreds of commands, and each would compile our source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-docs test-oldest test-slow lint bench check-gpu test-gpu bench-gpu wheels

KERNELS := setup.py fairseq_ext/engine/kernels/builds.py $(wildcard fairseq_ext/engine/kernels/c/*.[ch])

install: .venv/installed

# Where fairseq has no wheel, it is compiled against the torch installed here and without its
# CUDA extensions, which we do not use. An isolated build would download a second torch.
# Those that we do use set their own optimization, so CPPFLAGS only shortens the build.
.venv/installed: pyproject.toml constraints.txt $(KERNELS)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --upgrade pip setuptools wheel cython numpy torch
	env -u CUDA_HOME CPPFLAGS="-O0 -g0" $(PIP) --no-build-isolation fairseq-fixed
	$(PIP) --no-build-isolation --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/fairseq-ext demo

# A file's tests share their trained models, so they stay in one worker.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m "not slow and not gpu" -n $(WORKERS) --dist loadfile

# fairseq has a wheel for Python 3.12, so nothing is compiled.
.venv-oldest/installed: pyproject.toml constraints-oldest.txt $(KERNELS)
	$(OLDEST_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --constraint constraints-oldest.txt --editable . pytest
	touch $@

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python -m pytest -m "not gpu"

test-slow: install
	$(PIP) --no-build-isolation --editable ".[trl]"
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m "slow and not gpu" -n $(WORKERS) --dist loadfile

# The pages that CI has time for. `test-slow` also runs those on training.
test-docs: install
	$(BIN)/python -m pytest -m slow tests/docs/test_pages.py \
		-k "not (examples or results or training or bert or causal or distill or cluster or migrating \
		or fairseq.md)"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# DATA holds the Multi30k lists that docs/performance.md describes.
bench: install
	$(PIP) --no-build-isolation --editable ".[bench]"
	$(BIN)/python benchmarks/speed.py $(DATA)

# A cluster's image brings its own torch, so these install nothing and take the `python3` there is.
check-gpu:
	$(PYTHON) -m benchmarks.check_gpu $(PARTS) --device $(DEVICE) --output $(RESULTS)

test-gpu bench-gpu:
	$(MAKE) check-gpu PARTS=$(@:-gpu=)

# What an image with torch and transformers lacks. Build them under the image's version of Python.
wheels:
	$(PYTHON) -m pip wheel --no-deps --wheel-dir wheels --constraint constraints.txt . \
		fairseq-fixed omegaconf hydra-core antlr4-python3-runtime==4.9.3 bitarray cffi pycparser \
		cython scikit-learn cloudpickle joblib narwhals threadpoolctl py3langid tabulate webencodings \
		pydantic pydantic-core annotated-types typing-extensions typing-inspection sentencex \
		babel unicode-rbnf protobuf sacremoses click pystemmer rapidfuzz \
		matplotlib contourpy cycler fonttools kiwisolver pillow pyparsing python-dateutil six
