PYTHON ?= python3
BIN := .venv/bin
SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml)
# About half of the Python tests' time, so that the two halves can run side by side.
INTERFACES := tests/cli tests/contract tests/io tests/runtime tests/test_manual.py

.PHONY: build demo test test-rust test-interfaces test-methods lint docs bench validate wheels

# In two steps, because installing builds too.
build: .venv/.installed
	@$(MAKE) --no-print-directory --silent .venv/.built

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "maturin>=1.9,<2"
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --no-build-isolation --editable ".[dev]"
	touch $@ && touch .venv/.built

.venv/.built: $(SOURCES)
	VIRTUAL_ENV="$(CURDIR)/.venv" $(BIN)/maturin develop --release --skip-install --quiet
	touch $@

demo: build
	$(BIN)/python examples/main_job.py demo

test: build
	@$(MAKE) --no-print-directory --jobs=3 --output-sync test-rust test-interfaces test-methods

test-rust:
	CARGO_PROFILE_DEV_DEBUG=false cargo test --package phenokit-core

test-interfaces:
	$(BIN)/pytest --quiet $(INTERFACES)

test-methods:
	$(BIN)/pytest --quiet $(addprefix --ignore=,$(INTERFACES))

lint: build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	cargo fmt --check
	PYO3_PYTHON="$(CURDIR)/$(BIN)/python" cargo clippy --workspace --all-targets -- --deny warnings
	PYO3_PYTHON="$(CURDIR)/$(BIN)/python" RUSTDOCFLAGS="--deny warnings" cargo doc --no-deps --workspace

docs: build
	$(BIN)/sphinx-build --fail-on-warning --quiet docs site/html

bench: build
	$(BIN)/python -m benches $(WORKLOADS)

wheels: build
	$(BIN)/python packaging/check_installs.py

validate: build
	$(BIN)/python -m validation $(STUDIES)
