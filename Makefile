PYTHON ?= python3
VENV ?= .venv
PROCESSES ?= 2
BIN := $(VENV)/bin

# A strict editable install is a tree of links, so it is made again when the list of source files changes.
SOURCES := $(shell find api deploy jobs learner allreduce emr_bootstrap -type f -not -path '*/__pycache__/*' | sort | cksum | cut -d' ' -f1)
INSTALLED := $(VENV)/installed-$(SOURCES)
DEV_INSTALLED := $(VENV)/dev-installed
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt --config-settings editable_mode=strict

.PHONY: install demo test test-hadoop bounds lint docs

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/terafit demo

test: lint docs
	$(BIN)/pytest -m "not hadoop" --numprocesses $(PROCESSES) --dist loadfile
	$(MAKE) --jobs 2 --output-sync test-hadoop bounds PROCESSES=0

# These tests spend much of their time waiting for YARN, which leaves a core for the bounds checks.
test-hadoop: $(DEV_INSTALLED) $(INSTALLED)
	$(BIN)/pytest -m hadoop

# Kernels do not check their indices, so a wrong one could pass every test. These checked kernels get their own cache.
# The lake and storage modules have no kernels.
bounds: $(DEV_INSTALLED) $(INSTALLED)
	NUMBA_BOUNDSCHECK=1 TERAFIT_KERNELS=$(CURDIR)/build/checked-kernels \
		$(BIN)/pytest tests/learner -m "not hadoop" --numprocesses $(PROCESSES) --dist loadfile \
		--ignore tests/learner/data/lakes --ignore tests/learner/data/storage

lint: $(DEV_INSTALLED) $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p terafit

# The manual as a site, in build/site/. A broken link fails the build.
docs: $(DEV_INSTALLED) $(INSTALLED)
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	rm -f $(VENV)/installed-*
	touch $@

$(DEV_INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ $(INSTALLED)

# A real HDFS and YARN on this machine, for trying --runner hadoop. It needs Java 17 and Maven.
.PHONY: hadoop-up hadoop-down hadoop-env
hadoop-up hadoop-down hadoop-env:
	@$(PYTHON) -m tests.hadoop_cluster $(@:hadoop-%=%)

# The tables of docs/benchmarks/, or with ARGS="--only ..." a part of them.
.PHONY: bench
bench: $(VENV)/bench-installed $(INSTALLED)
	command -v liblinear-train >/dev/null && command -v svm-train >/dev/null && command -v mpirun >/dev/null || \
		{ apt-get update && apt-get install --yes liblinear-tools libsvm-tools openmpi-bin; } || \
		echo "Without liblinear-tools, libsvm-tools and openmpi-bin, their rows will fail."
	test -d /usr/share/datasets/fashion-mnist || { apt-get update && apt-get install --yes dataset-fashion-mnist; } || \
		echo "Without dataset-fashion-mnist, its rows will fail."
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/bench-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[bench]'
	touch $@ $(INSTALLED)
