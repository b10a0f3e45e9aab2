name: Checks
on: [push, pull_request]
permissions:
  contents: read
jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: make lint check-proto docs
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "${{ matrix.python }}" }
      - if: runner.os == 'Linux'
        run: sudo scripts/system-packages.sh
      - if: runner.os == 'Windows'
        name: Give Windows a software OpenGL
        uses: pyvista/setup-headless-display-action@v4
      - run: python -m pip install --constraint constraints.txt --editable ".[dev]"
      - run: python -m pytest -n 2 --dist loadfile
  dependencies:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: PySide6
            install: uv pip uninstall PyQt6 PyQt6-Qt6 && uv pip install "napari[pyside6]"
          - name: Lowest versions
            install: uv pip install --upgrade --resolution lowest-direct --requirement pyproject.toml
          - name: napari pre-release
            install: uv pip install --upgrade-package napari --prerelease allow napari
    runs-on: ubuntu-latest
    env:
      UV_SYSTEM_PYTHON: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - run: sudo scripts/system-packages.sh
      - run: python -m pip install --constraint constraints.txt uv --editable ".[dev]"
      - run: ${{ matrix.install }}
      - run: python -m pytest -n 2 --dist loadfile
