PYTHON ?= python3
VENV ?= .venv
LOWEST := $(VENV)-lowest
BIN := $(VENV)/bin
# Pinned for development only; the library's own range is open.
TORCH := torch==2.13.0

# Installs skip compiling, so modules must be able to keep their bytecode from first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-lowest

demo: $(VENV)/.library
	$(BIN)/botorch-bed design pk -q 10 --out $$(mkdir -p runs && mktemp -d runs/pk-XXXX)

test: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

# Every library at the oldest version that setup.cfg allows. That torch is a download of 3 GB.
test-lowest: $(LOWEST)/.installed
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest -q -n 2 --dist worksteal

$(LOWEST)/.installed: setup.cfg
	$(PYTHON) -m venv $(LOWEST)
	sed -nE 's/^ +([a-z-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' setup.cfg > $(LOWEST)/floors.txt
	$(LOWEST)/bin/pip install -q --no-compile -c $(LOWEST)/floors.txt -e ".[ax,dask,sbml,dev]"
	touch $@

$(VENV)/.library: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-compile $(TORCH)
	$(BIN)/pip install -q --no-compile -e .
	touch $@

$(VENV)/.development: $(VENV)/.library
	$(BIN)/pip install -q --no-compile -e ".[ax,dask,sbml,dev]"
	touch $@
