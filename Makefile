PYTHON ?= $(shell command -v python3.11 || command -v python3.12 || command -v python3.13 || echo python3)
BIN := .venv/bin
RUNNABLE := .venv/.runnable
INSTALLED := .venv/.installed
CPU_WHEELS ?= https://download.pytorch.org/whl/cpu
TEMPLATES := src/robustgate/project/init/templates

# DVC runs each stage in a shell, which has to find this environment's robustgate.
export PATH := $(CURDIR)/$(BIN):$(PATH)
export DVC_NO_ANALYTICS ?= 1
export MLFLOW_DISABLE_TELEMETRY ?= true

.PHONY: run test test-slow test-zoo test-ray test-browser test-oldest test-gpu gpu-report bench lint fidelity statistics changes explain templates ui install

run: $(RUNNABLE)
	$(BIN)/dvc repro
	$(BIN)/python gates/check.py

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow --numprocesses 2 --dist loadfile

test-zoo: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m zoo --no-skips --numprocesses 2

test-ray: $(INSTALLED)
	$(BIN)/pytest -m ray --no-skips

test-browser: $(INSTALLED)
	$(BIN)/pytest -m browser --no-skips

# The lower bounds of pyproject.toml, in an environment of their own.
test-oldest:
	$(PYTHON) -m venv .tools/oldest
	.tools/oldest/bin/python -m pip install uv
	.tools/oldest/bin/uv pip install --python .tools/oldest --torch-backend cpu \
	  --resolution lowest-direct --editable '.[dev]'
	PATH="$(CURDIR)/.tools/oldest/bin:$$PATH" pytest --numprocesses 2 --dist loadfile \
	  -k 'not light_install'  # which is pinned

# With BARE=1 these three use $(PYTHON) as it is, which needs neither MLflow nor DVC.
RUNNER := $(if $(BARE),$(PYTHON),$(BIN)/python)
READY := $(if $(BARE),,$(INSTALLED))

test-gpu: $(READY)
	$(RUNNER) -m pytest -m gpu

gpu-report: $(READY)
	PYTHONPATH=$(CURDIR)/src $(RUNNER) -m benchmarks.speed.gpu_report $(ARGS)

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

explain: $(INSTALLED)
	$(BIN)/python -m benchmarks.explain $(ARGS)

# What `robustgate init` writes: copies of this project's own files.
templates:
	rm -rf $(TEMPLATES) && mkdir $(TEMPLATES)
	tar -c dvc.yaml params.yaml registry/*.yaml gates/sample.yaml gates/check.py \
	  .github/actions .github/workflows/robustgate*.yml | tar -x -C $(TEMPLATES)

ui: $(RUNNABLE)
	@echo "The versions will be at http://127.0.0.1:5000/#/models"
	MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false \
	$(BIN)/mlflow ui --backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --workers 1

install: $(INSTALLED)

# Without a GPU, torch's CPU build saves 5 GB. A pip that has an index of its own keeps to that.
define install
@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("robustgate needs Python 3.11 or later. Name it with PYTHON=/path/to/python.")'
$(PYTHON) -m venv .venv
@command -v nvidia-smi > /dev/null || $(BIN)/python -m pip config list | grep -q index-url \
  || $(BIN)/python -m pip install --constraint constraints.txt --index-url $(CPU_WHEELS) \
    --retries 0 --timeout 20 --no-deps torch torchvision \
  || echo "There is no CPU build of torch at $(CPU_WHEELS), so the larger one for CUDA is installed."
$(BIN)/python -m pip install --constraint constraints.txt --editable $(1)
@touch $(RUNNABLE) $@
endef

$(RUNNABLE): pyproject.toml constraints.txt
	$(call install,.)

$(INSTALLED): pyproject.toml constraints.txt
	$(call install,'.[dev]')
