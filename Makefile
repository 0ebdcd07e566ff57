# Everything is installed into $(VENV); the machine needs only Python 3.11 or later, and make.

PYTHON ?= python3
VENV ?= .venv

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
ZIG := $(BIN)/python -m ziglang
# Many tests wait for servers and other processes, so there are more workers than cores.
# Files start in the order of tests/conftest.py. A test that has ended its worker is tried once more.
PYTEST := $(BIN)/python -m pytest -q -n 4 --dist loadfile --no-loadscope-reorder \
	--max-worker-restart 1 $(PYTEST_OPTIONS)
DEMO := zig-out/demo
BINARIES := zig-out/binaries
NATIVE := pyproject.toml build.zig python/ultar_dataloader/_version.py \
	$(shell find build zig -name '*.zig' -o -name '*.[ch]' -o -name '*.py')

# Otherwise Zig first optimizes its own build runner, which takes as long as all of Ultar.
export ZIG_DEBUG_CMD := 1

.PHONY: build compiled tools demo zig-test test python-tests test-all lint docs dist binaries \
	check-wheel check-release clean

build: $(VENV)/.built

# These two can be made side by side.
compiled: $(VENV)/.compiled
tools: $(VENV)/.all-tools

demo: build
	rm -rf $(DEMO)
	$(BIN)/python examples/make_dataset.py $(DEMO)
	$(BIN)/ultar-index $(DEMO)
	$(BIN)/python examples/read_both_ways.py $(DEMO)

zig-test: $(VENV)/.build-tools
	$(ZIG) build test --summary all

test: build zig-test $(VENV)/.test-tools
	$(PYTEST) -m "not full"

# It skips what needs a program that .ci/install-programs has not installed.
python-tests: build $(VENV)/.all-tools
	$(PYTEST)

test-all: zig-test python-tests

lint: build $(VENV)/.all-tools
	$(ZIG) fmt --check build.zig benchmarks build zig
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo --no-cache

docs: $(VENV)/.all-tools
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict --quiet

dist: $(VENV)/.build-tools
	rm -rf dist
	$(BIN)/python -m build --no-isolation --sdist --wheel

binaries: $(VENV)/.build-tools
	mkdir -p $(BINARIES)
	for arch in x86_64 aarch64; do \
		$(ZIG) build -Doptimize=ReleaseSafe -Dtarget=$$arch-linux --prefix zig-out/$$arch && \
		cp zig-out/$$arch/bin/ultar-index $(BINARIES)/ultar-index-$$arch || exit; \
	done
	cd $(BINARIES) && sha256sum ultar-index-* >SHA256SUMS

# It needs actionlint, which .ci/install-programs installs.
check-wheel: dist $(VENV)/.all-tools
	actionlint
	test "$$($(BIN)/cibuildwheel --print-build-identifiers --archs x86_64,aarch64 | wc -l)" = 1
	$(BIN)/abi3audit --strict dist/*.whl
	$(BIN)/auditwheel show dist/*.whl | tr '\n' ' ' | grep -E 'platform tag: +"manylinux_2_(5|12|17)_'

# It needs Debian's qemu-user.
check-release: dist binaries
	.ci/check-binaries $(BINARIES)
	.ci/try-install $(PYTHON) dist/*.whl
	.ci/try-floors $(PYTHON) dist/*.whl

clean:
	rm -rf $(VENV) .zig-cache dist site zig-out python/ultar_dataloader/*.so

$(VENV)/.build-tools: requirements/build.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) -r requirements/build.txt
	touch $@

$(VENV)/.test-tools: $(VENV)/.build-tools requirements/test.txt
	$(PIP) -r requirements/test.txt
	touch $@

$(VENV)/.all-tools: $(VENV)/.test-tools $(addprefix requirements/,torch.txt peers.txt bare.txt apart.txt checks.txt release.txt)
	$(PIP) -r requirements/torch.txt
	$(PIP) -r requirements/peers.txt -r requirements/checks.txt -r requirements/release.txt
	$(PIP) --no-deps -r requirements/bare.txt
	$(PIP) --no-deps --upgrade --target $(VENV)/apart -r requirements/apart.txt
	touch $@

$(VENV)/.compiled: $(VENV)/.build-tools $(NATIVE)
	$(ZIG) build install python-bindings -Doptimize=ReleaseSafe -Dpython=$(abspath $(BIN)/python)
	touch $@

$(VENV)/.built: $(VENV)/.compiled
	$(PIP) --no-build-isolation --editable .
	touch $@
