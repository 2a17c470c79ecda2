PYTHON ?= python3
BIN := .venv/bin
SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml)
# About half of the Python tests' time, so that the two halves can run side by side.
INTERFACES := tests/cli tests/contract tests/io tests/runtime tests/test_manual.py
DEBUGGED := $(foreach crate,phenokit-core ndarray,$(addprefix --config=profile.release.package.$(crate).,\
	opt-level=0 debug-assertions=true overflow-checks=true))

.PHONY: build demo test test-rust test-interfaces test-methods
.PHONY: lint lint-python lint-rust docs bench validate wheels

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

# The whole workspace in release shares the build's compiled dependencies. The core and ndarray are
# compiled as for debugging, which is quicker and checks for overflow and bad views.
test-rust:
	cargo test --release --workspace $(DEBUGGED)

# BLAS's threads spin while they wait, which slows whatever runs beside them.
test-interfaces test-methods: export OPENBLAS_NUM_THREADS = 1

test-interfaces:
	$(BIN)/pytest --quiet $(INTERFACES)

test-methods:
	$(BIN)/pytest --quiet $(addprefix --ignore=,$(INTERFACES))

lint: lint-python lint-rust

lint-python: build
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

lint-rust:
	cargo fmt --check
	PYO3_PYTHON="$(PYTHON)" cargo clippy --workspace --all-targets -- --deny warnings
	PYO3_PYTHON="$(PYTHON)" RUSTDOCFLAGS="--deny warnings" cargo doc --no-deps --workspace

docs: build
	$(BIN)/sphinx-build --fail-on-warning --quiet docs site/html

bench: build
	$(BIN)/python -m benches $(WORKLOADS)

wheels: build
	$(BIN)/python packaging/check_installs.py

validate: build
	$(BIN)/python -m validation $(STUDIES)
