PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow lint fuzz soak bench

run: .venv/.run
	$(BIN)/turn-kernel serve $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 -m 'not slow' $(ARGS)

test-slow: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict kernel
	$(BIN)/lint-imports

fuzz: .venv/.dev
	$(BIN)/python -m tests.sim $(ARGS)

soak: .venv/.dev
	$(BIN)/python -m tests.soak $(ARGS)

bench: .venv/.dev .venv-peers/.peers
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ .venv/.run

.venv-peers/.peers: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install -q -r $<
	npm install --silent --ignore-scripts --prefix .venv-peers @restatedev/restate-server
	touch $@
