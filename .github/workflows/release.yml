name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64 }
          - { runner: ubuntu-24.04-arm, target: aarch64 }
          - { runner: macos-15, target: universal2-apple-darwin }
          - { runner: windows-2025, target: x64 }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          args: --release --locked --out dist
          manylinux: 2_28
      # The stable ABI lets a later Python use the wheel.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      # Output is redirected and PYTHONUTF8 is unset, so Windows uses its code page, as for users.
      # The tests of the package's examples import the source tree, so only tests/ runs here.
      - name: Run the main job and the tests from the wheel
        run: |
          python -m pip install "$(echo dist/*.whl)[dev]"
          python examples/main_job.py "$RUNNER_TEMP/demo" > "$RUNNER_TEMP/demo.txt"
          python -m pytest --quiet tests
      # Python 3.11, on which the project is developed, has only ArviZ 0.
      - name: Export draws to ArviZ 1
        if: runner.os == 'Linux'
        run: |
          python -m pip install "arviz>=1"
          python -m pytest --quiet tests/posterior
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install "maturin>=1.9,<2"
      - run: python packaging/check_installs.py lowest sdist git
      - run: maturin sdist --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist

  release:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [wheels, source]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
