PYTHON ?= python3
SEEDS ?= 30

# In the conda environment of environment.yml there is nothing to set up.
ifeq ($(notdir $(CONDA_PREFIX)),vast)
BIN := $(CONDA_PREFIX)/bin
else
BIN := .venv/bin
SETUP := .venv/installed
endif

.PHONY: book setup test test-quick test-slurm lint runs campaign bench lock

book: $(SETUP)  ## Build _build/html from the stored runs
	$(BIN)/jupyter-book build . --all --warningiserror --keep-going

setup: $(SETUP)

.venv/installed: requirements.lock pyproject.toml book/pyproject.toml
	$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('Python 3.11 is needed: make PYTHON=python3.11')"
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable . --editable ./book
	touch $@

test: $(SETUP)  ## The browser tests need chromium on PATH, and are skipped without it
	$(BIN)/pytest -n 2 --dist loadgroup

test-quick: $(SETUP)  ## Without the slow tests
	$(BIN)/pytest -n 2 --dist loadgroup -m "not slow and not slurm"

test-slurm: $(SETUP)  ## As root, with slurm-wlm and munge installed
	scripts/with-slurm $(BIN)/pytest -m slurm tests/sweeps

lint: $(SETUP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

runs: $(SETUP)  ## Train the whole paper. ARGS=--dry-run only lists what is missing
	$(BIN)/python -m vastlib runs --seeds $(SEEDS) $(ARGS)

campaign: $(SETUP)  ## Train the runs behind the verdict. ARGS names some stages, or is --dry-run
	$(BIN)/python -m vastbook campaign $(ARGS)

bench: $(SETUP)  ## Time training, on an idle machine
	$(BIN)/python -m vastbook bench $(ARGS)

lock: $(SETUP)  ## Pin what .venv holds
	$(BIN)/pip freeze --exclude-editable | grep -v -i -E '^(nvidia-|cuda-|triton)' | sed -E 's/^torch(==| @).*/torch==2.13.0/' >requirements.lock
