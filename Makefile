PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run examples test test-sweeps test-memory test-peers test-oldest test-windows test-arm test-gpu lint bench bench-all fuzz fuzz-files clean

run: $(VENV)/.core
	$(BIN)/python examples/run_model.py
	$(BIN)/python examples/solver.py

examples: $(VENV)/.peers
	$(BIN)/python examples/fit_ode.py
	$(BIN)/python examples/invert_heat.py
	$(BIN)/python examples/sample_chains.py
	$(BIN)/python examples/sample_nuts.py

# Random programs, and the tables of NumPy's calls and TensorFlow's ops: a third of the time.
SWEEPS := tests/fuzz tests/capture/test_generated_programs.py tests/arrays/numpy tests/importers/ops

# Many tests start a process, which would compile the source anew wherever bytecode is not written.
test: $(VENV)/.test
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest -q -n auto -m "not peers" $(SWEEPS:%=--ignore=%)

test-sweeps: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto -m "not peers" $(SWEEPS)

# With every heap block between guard pages.
test-memory: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto -m "not peers" --guard-heap

# Against TensorFlow, JAX, ONNX Runtime, MPI, Graphviz and, if its CPU build is to be had, PyTorch.
test-peers: $(VENV)/.peers
	$(BIN)/python -m pip install -q --no-compile -e ".[torch-cpu]" \
		|| echo "pip has no CPU build of PyTorch, so its tests will be skipped."
	$(BIN)/python -m pytest -q -n auto -m peers

# A short run with the oldest release of each package that pyproject.toml allows.
test-oldest:
	$(PYTHON) -m venv $(VENV)/oldest
	$(PYTHON) tools/requirements.py --oldest onnx test > $(VENV)/oldest/requirements.txt
	$(VENV)/oldest/bin/python -m pip install -q -r $(VENV)/oldest/requirements.txt
	$(VENV)/oldest/bin/python -m pytest -q tests/cli tests/test_public_names.py \
		tests/importers/test_reading.py tests/backends/test_donation.py tests/exporters/test_files.py \
		tests/arrays/test_sorting.py tests/arrays/numpy/test_calls.py::test_values_as_a_user_gets_them \
		tests/importers/host/test_recorded_strings.py tests/importers/test_halves.py \
		tests/importers/test_checkpoints.py::test_an_index_may_be_compressed_with_snappy

# Under Wine and QEMU. tools/emulate.sh says what they need.
EMULATED := $(patsubst %,tests/backends/test_%.py,donation emitter math portability rounding) \
	tests/api/test_dispatch.py tests/capture/test_writes.py tests/distributed/test_collectives.py
test-windows:
	tools/emulate.sh windows $(VENV)/windows $(EMULATED) tests/cli tests/capture/test_sources.py \
		$(patsubst %,tests/backends/test_%.py,jit lowering pool)

test-arm:
	tools/emulate.sh arm $(VENV)/arm $(EMULATED)

# Needs an NVIDIA GPU. If $(PYTHON) has the packages, it installs nothing and so works offline.
DEVICE ?= /gpu:0
GPU_PACKAGES := click cuda.bindings jax_plugins llvmlite ml_dtypes pytest rich scipy
GPU_TESTS := tests/backends/test_gpu.py \
	$(patsubst %,tests/distributed/test_%.py,device_arrays accelerators split_loops)
test-gpu: export ANABRANCH_TEST_DEVICE = $(DEVICE)
test-gpu: export XLA_PYTHON_CLIENT_PREALLOCATE = false
test-gpu: export PYTHONPATH := src$(PYTHONPATH:%=:%)
test-gpu:
	python=$(PYTHON); \
	$$python -c '$(GPU_PACKAGES:%=import %;)' || \
		{ $(MAKE) $(VENV)/.test $(VENV)/.cuda && python=$(BIN)/python; } || exit; \
	$$python -m pytest -q -rs $(GPU_TESTS); tested=$$?; \
	$$python bench/run.py gpu --device $(DEVICE) && exit $$tested

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/check_cycles.py

# TensorFlow's two contestants, tf and tf-xla, take minutes more.
PEERS ?= numba jax jax-tuned jax-flags
COMPARE = $(BIN)/python bench/run.py compare --one-core -c $(PEERS) anabranch
TAGS := headline held-out textbook
# With NPBENCH=folder, a checkout of NPBench outside this project, it runs that suite instead. It
# then fails on a wrong result, or if less than the share NPBENCH_SHARE of the programs is right.
NPBENCH_SHARE ?= 0
NPBENCH_PRESETS ?= S M
bench: $(VENV)/.peers
ifdef NPBENCH
	$(BIN)/python bench/run.py npbench "$(NPBENCH)" --peers --preset $(NPBENCH_PRESETS) \
		--share $(NPBENCH_SHARE) --json $(VENV)/npbench.json --chart docs/npbench.svg
	$(BIN)/python bench/run.py npbench-gradients "$(NPBENCH)" --peers
else
	$(BIN)/python bench/run.py everyday --peers --json $(VENV)/everyday.json --chart docs/everyday.svg
	for tag in $(TAGS); do $(COMPARE) --tags $$tag --json $(VENV)/$$tag.json || exit; done
	$(BIN)/python bench/run.py report $(TAGS:%=$(VENV)/%.json) --chart docs/performance.svg
endif
	$(BIN)/python bench/run.py adjoints

# All 99 programs. JAX takes seconds for a call of some, so try PEERS=numba first.
bench-all: $(VENV)/.peers
	$(COMPARE) --all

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

$(VENV)/.cuda $(VENV)/.test $(VENV)/.lint $(VENV)/.peers: $(VENV)/.%: $(VENV)/.core
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
