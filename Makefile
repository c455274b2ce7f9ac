PYTHON ?= python3
BIN := .venv/bin
PRINT_VERSION := -c 'import sys; print(*sys.version_info[:2], sep=".")'
VERSION := $(shell $(PYTHON) $(PRINT_VERSION))
VENV_STAMP := .venv/.python-$(VERSION)
INSTALL := -m pip install --quiet --constraint constraints.txt
# For development. uv installs in a third of pip's time, and environments share its cache.
UV_INSTALL := -m uv pip install --quiet --constraint constraints.txt
# Most tests use one core, so processes gain more than threads.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -p no:benchmark
DEMO := run --method 'mlse[trials=3]' hog --protocol 'wi[share=0.5,learn=5]' --data 'synthetic[writers=8]'

.PHONY: demo test pytest test-fast lint docs test-wheel lock
.PHONY: baseline bench scale page-network built-in-rule pins

demo: .venv/.installed
	@$(BIN)/bench $(DEMO)
	@echo "To have the command in this shell, first run: . $(BIN)/activate"

test: lint docs pytest

pytest: .venv/.dev-installed
	$(PYTEST)

test-fast: .venv/.dev-installed
	$(PYTEST) -m 'not slow'

lint: .venv/.dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual and the API reference. A dead link or anchor fails the build.
docs: .venv/.dev-installed
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/docs

# Builds the wheel, installs it outside the checkout from wheels alone, and runs the demo there.
test-wheel:
	directory=$$(mktemp -d) && trap 'rm -rf "$$directory"' EXIT && \
	$(PYTHON) -m venv "$$directory/venv" && mkdir "$$directory/source" && \
	git ls-files -z | xargs -0 tar c | tar x -C "$$directory/source" && cd "$$directory" && \
	venv/bin/python -m pip wheel --quiet --no-deps ./source && \
	cp source/constraints.txt . && rm -r source && \
	venv/bin/python $(INSTALL) uv && \
	venv/bin/python $(UV_INSTALL) --only-binary :all: sigbench-*.whl && \
	venv/bin/bench --version && \
	BENCH_CACHE=cache venv/bin/bench $(DEMO)

# Pins the development environment to the latest releases, for every platform and Python version.
lock: .venv/.dev-installed
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --universal --upgrade --quiet \
		--python-version 3.14 --no-annotate --custom-compile-command 'make lock' -o constraints.txt

# Renews the results that tests/regression compares every change with.
baseline: .venv/.dev-installed
	$(BIN)/python tests/regression/baseline.py

bench: .venv/.dev-installed
	$(BIN)/pytest benchmarks --benchmark-columns=min,median,rounds --benchmark-sort=name

scale: .venv/.installed
	$(BIN)/python benchmarks/scale.py

# Remakes the shipped weights of the page stage, from generated pages alone.
page-network: .venv/.dev-installed
	OMP_NUM_THREADS=1 $(BIN)/python -m training.pages.train

# Remakes the weights and the quoted rates of the rule that `bench verify` uses without a model:
#     make built-in-rule UTSIG=directory HINDI=directory CEDAR=directory
built-in-rule: .venv/.installed
	$(BIN)/python -m training.any_source.fit "$(UTSIG)" "$(HINDI)" "$(CEDAR)"

# Remakes the hashes that identify the public datasets:
#     make pins UTSIG=directory HINDI=directory CEDAR=directory
pins: .venv/.installed
	$(BIN)/python -m training.pins "$(UTSIG)" "$(HINDI)" "$(CEDAR)"

# An existing .venv may hold the user's own packages, so it is never cleared.
$(VENV_STAMP):
	test -e .venv || $(PYTHON) -m venv .venv
	@test "$$($(BIN)/python $(PRINT_VERSION))" = "$(VERSION)" || \
		{ echo ".venv is not for Python $(VERSION); remove or rename it" >&2; exit 1; }
	touch $@

.venv/.installed: pyproject.toml constraints.txt $(VENV_STAMP)
	@echo "Installing sigbench into .venv (about 6 GB with CUDA)"
	$(BIN)/python $(INSTALL) --editable .
	touch $@

.venv/.dev-installed: pyproject.toml constraints.txt $(VENV_STAMP)
	$(BIN)/python $(INSTALL) uv
	$(BIN)/python $(UV_INSTALL) --editable '.[dask]' --group dev
	touch $@ .venv/.installed
