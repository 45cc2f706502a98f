PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Pinned for development only; the library's own range is open.
TORCH := torch==2.13.0

# Installs skip compiling, so modules must be able to keep their bytecode from first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test

demo: $(VENV)/.library
	$(BIN)/botorch-bed design pk -q 10 --out $$(mkdir -p runs && mktemp -d runs/pk-XXXX)

test: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

$(VENV)/.library: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-compile $(TORCH)
	$(BIN)/pip install -q --no-compile -e .
	touch $@

$(VENV)/.development: $(VENV)/.library
	$(BIN)/pip install -q --no-compile -e ".[ax,dask,dev]"
	touch $@
