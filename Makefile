PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: test lint test-package docs demo bench test-cuda bench-cuda test-emulated
.PHONY: test-oldest test-newest test-windows

# Each set of packages is installed once, and again when pyproject.toml changes.
$(VENV)/.base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable ".[scipy,safetensors,draw,mpi,examples]"
	touch $@

$(VENV)/.test $(VENV)/.docs $(VENV)/.bench $(VENV)/.bench-cuda: $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Many tests start a Python of their own, which would parse the package again if it had no bytecode.
test: lint
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest --quiet --numprocesses auto

test-package: $(VENV)/.test
	$(BIN)/python tools/check_package.py

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --quiet

demo: $(VENV)/.base
	$(BIN)/python examples/digits.py

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks

$(VENV)/.cuda: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[cuda]"
	touch $@

# `make test-cuda PYTHON=python3` takes that interpreter as it is, and installs nothing.
# `EMULATED=1` stands the emulation in for the GPU.
ifeq ($(origin PYTHON),command line)
ON_GPU := PYTHONPATH=src$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON)
else
ON_GPU := $(BIN)/python
test-cuda: $(VENV)/.test $(if $(EMULATED),,$(VENV)/.cuda)
bench-cuda: $(if $(EMULATED),$(VENV)/.test,$(VENV)/.bench-cuda $(VENV)/.cuda)
endif

test-cuda:
	$(ON_GPU) -m tests.backends.cuda.stages $(if $(EMULATED),--emulated)

bench-cuda:
	$(ON_GPU) -m benchmarks.gpu $(if $(EMULATED),--emulated)

# Every test that takes a device, on an emulated GPU. `make test` runs only a share of these.
test-emulated: $(VENV)/.test
	$(BIN)/python -m pytest --quiet --numprocesses auto -p tests.backends.cuda.emulation -k cuda

# The tests on other Pythons, which micromamba puts in $(PYTHONS). The last needs Wine too.
PYTHONS ?= build
test-oldest test-newest test-windows: test-%:
	$(PYTHON) tools/check_platform.py $* --folder $(PYTHONS)
