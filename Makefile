PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALLED := .venv/.installed
TEMPLATES := src/robustgate/project/init/templates

# DVC runs each stage in a shell, which has to find this environment's robustgate.
export PATH := $(CURDIR)/$(BIN):$(PATH)
export DVC_NO_ANALYTICS ?= 1
export MLFLOW_DISABLE_TELEMETRY ?= true

.PHONY: run test test-slow test-zoo test-ray test-gpu bench lint fidelity statistics changes templates ui install

run: $(INSTALLED)
	$(BIN)/dvc repro
	$(BIN)/python gates/check.py

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow --numprocesses 2 --dist loadfile

test-zoo: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m zoo --numprocesses 2

test-ray: $(INSTALLED)
	$(BIN)/pytest -m ray

# With BARE=1 these two use $(PYTHON) as it is, which needs neither MLflow nor DVC.
RUNNER := $(if $(BARE),$(PYTHON),$(BIN)/python)
READY := $(if $(BARE),,$(INSTALLED))

test-gpu: $(READY)
	$(RUNNER) -m pytest -m gpu

bench: $(READY) .peers/.installed
	PYTHONPATH=$(CURDIR)/src:$(CURDIR)/.peers $(RUNNER) -m benchmarks.speed $(ARGS)

.peers/.installed: benchmarks/speed/peers.txt | $(READY)
	$(RUNNER) -m pip install --no-deps --upgrade --target .peers --requirement $<
	@touch $@

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fidelity: $(INSTALLED)
	$(BIN)/python benchmarks/fidelity.py

statistics: $(INSTALLED)
	$(BIN)/python benchmarks/error_rates.py
	$(BIN)/python benchmarks/sequential.py

changes: $(INSTALLED)
	$(BIN)/python -m benchmarks.changes $(ARGS)

# What `robustgate init` writes: copies of this project's own files.
templates:
	rm -rf $(TEMPLATES) && mkdir $(TEMPLATES)
	tar -c dvc.yaml params.yaml registry/*.yaml gates/sample.yaml gates/check.py \
	  .github/actions .github/workflows/robustgate*.yml | tar -x -C $(TEMPLATES)

ui: $(INSTALLED)
	@echo "The versions will be at http://127.0.0.1:5000/#/models"
	MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false \
	$(BIN)/mlflow ui --backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --workers 1

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("robustgate needs Python 3.11. Name it with PYTHON=/path/to/python3.11.")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	@touch $@
