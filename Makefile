PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test install check kafka

demo: .venv/.demo
	$(BIN)/stream-ad demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

install: .venv/.all

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka:
	$(PYTHON) deploy/kafka/broker.py

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

# uv, because it unpacks torch in a fraction of pip's time. The last step compiles the detector's loops.
define install_into_venv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable '$(1)'
	$(BIN)/python -m replay.warm_up
	touch $@
endef

.venv/.demo: pyproject.toml | $(BIN)/uv
	$(call install_into_venv,.)

.venv/.all: pyproject.toml | $(BIN)/uv
	$(call install_into_venv,.[test$(comma)bench])
	touch .venv/.demo

comma := ,
