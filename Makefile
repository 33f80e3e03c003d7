PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Without bytecode, importing jax takes three times as long.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test test-extended lint docs

demo: $(VENV)/.core
	$(BIN)/jaxrl train iqn CartPole-v1

test: $(VENV)/.test
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -q -m "not extended" $(TESTS)

test-extended: $(VENV)/.test
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -q -m extended $(TESTS)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict --quiet

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.core: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[$*]'
	touch $@

.PRECIOUS: $(VENV)/.%
