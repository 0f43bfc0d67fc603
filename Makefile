PYTHON ?= python3
TEST_PROCESSES ?= 2
BIN := .venv/bin
IN_PARALLEL := --numprocesses $(TEST_PROCESSES) --dist loadfile

.PHONY: demo docs test test-slow test-lowest test-newest faults lint wheel-check

demo: .venv/installed
	$(BIN)/pgknn demo

test: .venv/installed-dev
	$(BIN)/pytest -m "not faults and not slow" $(IN_PARALLEL)

test-slow: .venv/installed-dev
	$(BIN)/pytest -m "slow and not faults" $(IN_PARALLEL)

docs: .venv/installed-dev
	REWRITE_DOCS=1 $(BIN)/pytest tests/docs/test_pages.py

test-lowest: .venv/installed-dev
	.ci/versions lowest-direct 3.11 -W ignore::DeprecationWarning

test-newest: .venv/installed-dev
	.ci/versions highest 3.15

faults: .venv/installed-dev
	$(BIN)/pytest -m faults

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: .venv/installed-dev
	PYTHON=$(BIN)/python .ci/wheel-check

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "pgknn needs Python 3.11 or later: make PYTHON=python3.11")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || \
		{ echo "$(PYTHON) cannot make virtual environments. On Debian or Ubuntu: sudo apt install python3-venv" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/installed
