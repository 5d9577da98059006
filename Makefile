# Every target installs what it needs into .venv first.
PYTHON ?= python3
# A command put before whatever starts Ray, but not before installs: a network sandbox, for example.
OFFLINE ?=
# Further arguments for pytest or the benchmarks, as in `make test ARGS="-k cluster"`.
ARGS ?=

BIN := .venv/bin
INSTALLED := .venv/.installed
INSTALL := install --quiet --constraint constraints.txt
DART := .tools/dart
DART_VERSION := 3.12.1

.PHONY: setup pins dart demo test test-all lint bench

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "evalray needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12" >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip $(INSTALL) uv
	$(BIN)/uv pip $(INSTALL) --python $(BIN)/python --editable '.[dev]'
	touch $@

# Pins what is installed now. Upgrade in .venv first, and run the tests.
pins:
	$(BIN)/uv pip freeze --python $(BIN)/python --exclude-editable | sed 's/+.*//' > constraints.txt

demo: setup
	$(OFFLINE) $(BIN)/python -m examples.demo $(ARGS)

test: setup
	$(OFFLINE) $(BIN)/python -m pytest -m "not slow" $(ARGS)

# Without micromamba, the Dart tests use the `dart` on PATH or are skipped.
dart: $(if $(shell command -v micromamba),$(DART)/version)

# conda-forge's package leaves out the SDK's `version` file, and `dart analyze` crashes without it.
$(DART)/version:
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(DART)" --channel conda-forge dart-sdk=$(DART_VERSION)
	echo $(DART_VERSION) > $@

test-all: setup dart
	PATH="$(CURDIR)/$(DART)/bin:$$PATH" $(OFFLINE) $(BIN)/python -m pytest $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(OFFLINE) $(BIN)/python -m benchmarks $(ARGS)
