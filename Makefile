PYTHON ?= python3
BIN := .venv/bin
WHEELS ?= target/wheels
SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml)
DEBUGGED := $(foreach crate,phenokit-core ndarray,$(addprefix --config=profile.release.package.$(crate).,\
	opt-level=0 debug-assertions=true overflow-checks=true))

.PHONY: build tools demo test test-rust test-python
.PHONY: lint lint-python lint-rust docs bench references validate wheel check-installs

# In two steps, because installing builds too.
build: .venv/.installed
	@$(MAKE) --no-print-directory --silent .venv/.built

.venv/.installed: pyproject.toml
	@sh packaging/check_tools.sh "$(PYTHON)"
	@echo "Creating the environment .venv"
	@$(PYTHON) -m venv .venv && $(BIN)/pip install --quiet "maturin>=1.9,<2"
	@echo "Compiling the Rust core and installing its dependencies. The first time takes some minutes."
	@VIRTUAL_ENV="$(CURDIR)/.venv" PIP_QUIET=1 PIP_NO_COMPILE=1 $(BIN)/maturin develop --release
	@touch $@ && touch .venv/.built

.venv/.built: $(SOURCES)
	VIRTUAL_ENV="$(CURDIR)/.venv" $(BIN)/maturin develop --release --skip-install
	touch $@

tools: build
	@$(MAKE) --no-print-directory --silent .venv/.tools

.venv/.tools: pyproject.toml
	echo "Installing the tools for tests, linting and the manual"
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --no-build-isolation --editable ".[dev]"
	touch $@

demo: build
	@echo "Running examples/main_job.py on simulated skulls, in the folder demo"
	@$(BIN)/python examples/main_job.py demo

test: test-python test-rust

# The whole workspace in release shares the build's compiled dependencies. The core and ndarray are
# compiled as for debugging, which is quicker and checks for overflow and bad views.
test-rust: build
	cargo test --quiet --release --workspace $(DEBUGGED)

# One process a core. BLAS's threads spin while they wait, which would slow the others.
test-python: tools
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses auto --dist loadfile --durations 10

lint: lint-python lint-rust

lint-python: tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

lint-rust:
	cargo fmt --check
	PYO3_PYTHON="$(PYTHON)" cargo clippy --workspace --all-targets -- --deny warnings
	PYO3_PYTHON="$(PYTHON)" RUSTDOCFLAGS="--deny warnings" cargo doc --no-deps --workspace

docs: tools
	$(BIN)/sphinx-build --fail-on-warning --quiet docs site/html

bench: tools
	$(BIN)/python -m benches --write $(BENCHMARKS)

references: tools
	$(BIN)/python -m benches.references $(METHODS)

# Zig links against an old glibc, so that the wheel runs on clusters with older systems.
wheel: build
	$(BIN)/pip install --quiet "maturin[zig]"
	PATH="$(CURDIR)/$(BIN):$$PATH" maturin build --release --out "$(WHEELS)" \
		$(if $(filter Linux,$(shell uname)),--zig --compatibility manylinux_2_28)

check-installs: build
	$(BIN)/python packaging/check_installs.py

validate: tools
	$(BIN)/python -m validation $(STUDIES)
