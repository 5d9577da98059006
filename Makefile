# Every target installs what it needs into .venv first.
PYTHON ?= python3
# A command put before whatever starts Ray, but not before installs: a network sandbox, for example.
OFFLINE ?=
# Further arguments for pytest or the benchmarks, as in `make test ARGS="-k cluster"`.
ARGS ?=

BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup demo test test-all lint bench

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "evalray needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12" >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

demo: setup
	$(OFFLINE) $(BIN)/python -m examples.demo $(ARGS)

test: setup
	$(OFFLINE) $(BIN)/python -m pytest -m "not slow" $(ARGS)

test-all: setup
	$(OFFLINE) $(BIN)/python -m pytest $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(OFFLINE) $(BIN)/python -m benchmarks $(ARGS)
