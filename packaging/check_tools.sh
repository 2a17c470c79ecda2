#!/bin/sh
# Say in one line what to install, if Python (the first argument), Rust or a linker is missing or old.
fail() { echo "$1" >&2; exit 1; }
python=$(sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

"$1" -c "import sys; sys.exit(sys.version_info < (${python%.*}, ${python#*.}))" 2>/dev/null ||
  fail "phenokit needs Python $python or later: install it from https://www.python.org, or name it as in 'make PYTHON=python$python'"
"$1" -c "import ensurepip" 2>/dev/null ||
  fail "phenokit needs Python's venv module: install it, as with 'apt install python3-venv'"
minor=$(rustc --version 2>/dev/null | sed -n 's/^rustc 1\.\([0-9]*\).*/\1/p')
[ -n "$minor" ] || fail "phenokit needs Rust $rust or later: install it from https://rustup.rs"
[ "$minor" -ge "${rust#*.}" ] || fail "phenokit needs Rust $rust or later, and this is 1.$minor: run 'rustup update'"
command -v cc >/dev/null ||
  fail "Rust needs a C linker: install one, as with 'apt install build-essential' or 'xcode-select --install'"
