PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run examples test test-memory test-peers test-gpu lint bench bench-survey fuzz fuzz-files clean

run: $(VENV)/.core
	$(BIN)/python examples/run_model.py
	$(BIN)/python examples/solver.py

examples: $(VENV)/.peers
	$(BIN)/python examples/fit_ode.py
	$(BIN)/python examples/sample_chains.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto -m "not peers"

# With every heap block between guard pages.
test-memory: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto -m "not peers" --guard-heap

# Against TensorFlow, JAX, ONNX Runtime, MPI and Graphviz.
test-peers: $(VENV)/.peers
	$(BIN)/python -m pytest -q -n auto -m peers

# Needs a GPU, and JAX's plugin for it: make test-gpu PLUGIN="jax[cuda12]"
DEVICE ?= /gpu:0
PLUGIN ?= jax
test-gpu: $(VENV)/.test
	$(BIN)/python -m pip install -q -e ".[xla]" "$(PLUGIN)"
	ANABRANCH_TEST_DEVICE=$(DEVICE) $(BIN)/python -m pytest -q tests/distributed/test_accelerators.py
	$(BIN)/python bench/devices.py accelerator --device $(DEVICE)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# TensorFlow's two contestants, tf and tf-xla, take minutes more.
PEERS ?= numba jax jax-tuned jax-flags
bench: $(VENV)/.peers
	$(BIN)/python bench/run.py --one-core -c $(PEERS) anabranch --json $(VENV)/workloads.json
	$(BIN)/python bench/run.py --one-core -c $(PEERS) anabranch --json $(VENV)/programs.json -m bench/programs.py
	$(BIN)/python bench/run.py --one-core -c $(PEERS) anabranch --json $(VENV)/unseen.json -m bench/survey/unseen.py
	$(BIN)/python bench/report.py $(VENV)/workloads.json $(VENV)/unseen.json $(VENV)/programs.json --chart docs/performance.svg

# 68 more programs. JAX takes seconds for a call of some, so try PEERS=numba first.
bench-survey: $(VENV)/.peers
	for set in classics cousins idioms; do \
	  $(BIN)/python bench/run.py --one-core -c $(PEERS) anabranch -m bench/survey/$$set.py || exit; \
	done

# For example: make fuzz SECONDS=3600 FIRST=20000 JOBS=8
SECONDS ?= 60
JOBS ?= 1
FIRST ?= 0
fuzz: $(VENV)/.test
	$(BIN)/python tests/fuzz/engines.py --first $(FIRST) --seconds $(SECONDS) --jobs $(JOBS) --keep-going

# Mutated graphs, SavedModels and checkpoints.
COUNT ?= 100000
fuzz-files: $(VENV)/.test
	$(BIN)/python tests/fuzz/files.py $(COUNT) --first $(FIRST)

clean:
	rm -rf $(VENV) build dist

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.peers: $(VENV)/.%: $(VENV)/.core
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
