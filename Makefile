# Each target builds the virtual environment that it needs. For example:
#   make test ARGS="-k signals"
#   make test PYTHON=python3.11 VENV=.venv-other PINS="django==5.2.* redis==7.*"
#   make matrix ROWS="valkey redis-6.2"
PYTHON ?= python3
VENV ?= .venv
PINS ?=
ARGS ?=
EXTRAS ?= dev
ROWS ?=
MATRIX ?= .venv-matrix
# More than there are cores, since most tests wait rather than compute.
JOBS ?= 4

BIN := $(VENV)/bin
COMMA := ,
# A stamp per set of extras. Its name changes with PINS, so that new pins get installed.
INSTALLED := $(VENV)/installed-$(firstword $(shell echo '$(PINS)' | cksum))

.PHONY: help demo serve quick test matrix lint bench chaos celery-suite venv
.PRECIOUS: $(INSTALLED)-%

help:
	@echo "make demo    stop a worker in mid-job, and see the job finish once"
	@echo "make serve   run the Django example with traffic, to look at the dashboard"
	@echo "make quick   run the fast tests, in about a minute"
	@echo "make test    run all the tests"
	@echo "make matrix  run them on older dependencies and on other servers"
	@echo "make lint    run ruff and mypy, and check the direction of imports"
	@echo "make bench   measure speed"
	@echo "make chaos   count lost and repeated jobs under random faults"
	@echo "make celery-suite  run Celery's own integration tests on its worker and on ours"
	@echo "make venv    only build $(VENV), for development and the examples"

demo: $(INSTALLED)-django+testing
	$(BIN)/python -u examples/demo.py

serve: $(INSTALLED)-django+testing
	$(BIN)/python -u examples/serve.py

quick: $(INSTALLED)-$(EXTRAS)
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal -m "not slow" $(ARGS)

test: $(INSTALLED)-$(EXTRAS)
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal $(ARGS)

matrix: $(BIN)/uv
	PYTHON='$(BIN)/python' UV='$(BIN)/uv' MATRIX='$(MATRIX)' JOBS=$(JOBS) .ci/matrix $(ROWS) -- $(ARGS)

lint: $(INSTALLED)-dev+lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p redis_tasks -p django_integration -p flask_integration
	$(BIN)/lint-imports --no-cache

bench: $(INSTALLED)-dev
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(INSTALLED)-dev
	$(BIN)/python -m tests.chaos $(ARGS)

celery-suite: $(INSTALLED)-dev
	$(BIN)/python -m tests.celery.upstream $(ARGS)

venv: $(INSTALLED)-dev

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(INSTALLED)-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check \
		--editable ".[$(subst +,$(COMMA),$*)]" $(foreach pin,$(PINS),'$(pin)')
	@touch $@
