PYTHON ?= python3
BIN := .venv/bin
PROTO := napari_biotensor/protocol/wire.proto napari_biotensor/formats/readers/tensorflow/bundle.proto
GENERATED := $(PROTO:.proto=_pb2.py) $(PROTO:.proto=_pb2.pyi)

.PHONY: demo test lint docs bench proto check-proto setup

demo: setup
	@scripts/demo.sh $(BIN)/napari-biotensor

# The tests start hundreds of processes, each of which would otherwise compile the source where
# PYTHONDONTWRITEBYTECODE is set.
test: setup
	$(BIN)/python -m compileall -q src tests
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/mkdocs build --quiet

bench: setup
	$(BIN)/python -m compileall -q src tests
	$(if $(DISPLAY),,$(shell command -v xvfb-run)) $(BIN)/python -m benchmarks

proto: .venv-proto/installed
	.venv-proto/bin/python -m grpc_tools.protoc -Iproto --python_out=src --pyi_out=src $(PROTO)

check-proto: .venv-proto/installed
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && \
	.venv-proto/bin/python -m grpc_tools.protoc -Iproto --python_out=$$fresh --pyi_out=$$fresh $(PROTO) && \
	$(foreach file,$(GENERATED),diff $$fresh/$(file) src/$(file) &&) true || \
	{ echo "The generated protobuf modules are out of date: run 'make proto'."; exit 1; }

setup: .venv/installed
	@scripts/system-packages.sh

.venv/installed: pyproject.toml napari.yaml constraints.txt
	@echo "Installing into .venv. The first time, this takes a few minutes."
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# protoc records its version in the generated code as the minimum protobuf runtime. An old version
# is therefore pinned, in a separate environment from the newer protobuf that the tests need.
.venv-proto/installed:
	$(PYTHON) -m venv .venv-proto
	.venv-proto/bin/python -m pip install --quiet grpcio-tools==1.66.2
	touch $@
