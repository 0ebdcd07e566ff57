# Everything is installed into $(VENV); the machine needs only Python 3.11 or later, and make.

PYTHON ?= python3
VENV ?= .venv

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
ZIG := $(BIN)/python -m ziglang
DEMO := zig-out/demo
NATIVE := pyproject.toml build.zig $(shell find build zig -name '*.zig' -o -name '*.[ch]' -o -name '*.py')

.PHONY: build demo test lint dist check-dist clean

build: $(VENV)/.built

demo: build
	rm -rf $(DEMO)
	$(BIN)/python examples/make_dataset.py $(DEMO)
	$(BIN)/ultar-index $(DEMO)
	$(BIN)/python examples/read_both_ways.py $(DEMO)

test: build $(VENV)/.test-tools
	$(ZIG) build test --summary all
	$(BIN)/python -m pytest -q

lint: build $(VENV)/.test-tools
	$(ZIG) fmt --check build.zig build zig
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The wheel is built from the sdist, which proves that the sdist is complete.
dist: $(VENV)/.test-tools
	rm -rf dist
	$(BIN)/python -m build --no-isolation

check-dist: dist
	for python in $(PYTHON) $(OTHER_PYTHONS); do .ci/try-install $$python dist/*.whl || exit; done

clean:
	rm -rf $(VENV) .zig-cache dist zig-out python/ultar_dataloader/*.so

$(VENV)/.build-tools: requirements/build.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) -r requirements/build.txt
	touch $@

$(VENV)/.test-tools: $(VENV)/.build-tools requirements/torch.txt requirements/test.txt
	$(PIP) -r requirements/torch.txt
	$(PIP) -r requirements/test.txt
	touch $@

$(VENV)/.built: $(VENV)/.build-tools $(NATIVE)
	$(PIP) --no-build-isolation --editable .
	touch $@
