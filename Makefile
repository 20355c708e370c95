PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt

.PHONY: install demo test test-long test-arm lint lock

install: $(VENV)/.installed  ## annserve in .venv, at the locked versions

demo: install  ## build, benchmark and query the bundled sample
	$(BIN)/annserve demo

test: $(VENV)/.dev
	$(BIN)/pytest

test-long: $(VENV)/.dev  ## the long forms of the crash, load and model tests
	$(BIN)/pytest -m long

test-arm: $(VENV)/.dev  ## the kernel tests on NEON, under qemu-user; needs Debian
	PATH="$(abspath $(BIN)):$$PATH" scripts/test_arm.sh

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(BIN)/uv  ## PyTorch stays out: which build is right depends on the machine
	$(BIN)/uv pip compile --quiet pyproject.toml --universal --python-version 3.11 --group dev \
		--extra langchain --extra ray --extra scann --extra symphonyqg \
		--no-header --no-annotate --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable . --group dev
	touch $@
