VERSION := $(shell cat .python-version)
VENV ?= .venv
GPU_PYTHON ?= python3
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.txt

# The first of these interpreters that has the required version.
CANDIDATES := python$(VERSION) python3 python "$$(uv python find $(VERSION) 2>/dev/null)"
PYTHON ?= $(shell for python in $(CANDIDATES); do \
	"$$python" --version 2>/dev/null | grep -q ' $(VERSION)\.' && echo "$$python" && break; done)

# uv installs no bytecode. If none could be written, every process would compile torch's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-kernels test-gpu test-slurm lock

setup: $(VENV)/dev-installed

$(BIN)/uv: .python-version
	$(if $(PYTHON),,$(error Python $(VERSION) was not found. Get it with `uv python install $(VERSION)` or from python.org))
	"$(PYTHON)" -m venv --clear $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $$(grep '^uv==' requirements.txt)
	@touch $@

$(VENV)/runtime-installed: $(BIN)/uv requirements.txt pyproject.toml
	$(INSTALL) --editable .
	@touch $@

$(VENV)/dev-installed: $(BIN)/uv requirements.txt pyproject.toml
	$(INSTALL) --editable '.[dev]'
	@touch $@

demo: $(VENV)/runtime-installed
	run=$$($(BIN)/inferl train ddqn/cartpole) && $(BIN)/inferl eval "$$run"

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy & $(BIN)/pytest -q -n 2 --dist loadfile && wait $$!

# Also compiles the solvers and rules that are not the default, which takes minutes.
test-kernels: setup
	INFERL_TEST_ALL_KERNELS=1 $(BIN)/pytest -q -n 2 --dist loadfile tests/modules/rules tests/modules/objectives

# Installs nothing, so that it can use the torch of a GPU image: see docs/gpu.md.
test-gpu:
	PYTHONPATH=$(CURDIR)/src $(GPU_PYTHON) benchmarks/gpu_check.py

# The nodes must see the temporary directory, so it is under runs/.
test-slurm: setup
	mkdir -p runs && $(BIN)/pytest -q -rs -m slurm --basetemp runs/slurm-test

# Pins the latest release of every library.
lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --quiet --extra dev --upgrade --universal --no-annotate \
		--python $(BIN)/python --custom-compile-command 'make lock' --output-file requirements.txt
