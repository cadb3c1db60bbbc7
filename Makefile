PYTHON ?= python3
BIN := .venv/bin
# The deploy files and the page are copied at install time, so a change to one installs again.
INSTALLED_FROM := pyproject.toml $(wildcard deploy/*.yaml web/* web/*/*)
# Piper voices need no torch; every other model does.
RUN_EXTRA := $(if $(filter-out piper:% %.onnx,$(MODEL)),torch,base)

.PHONY: run test lint

run: .venv/has-$(RUN_EXTRA)
	$(BIN)/talkwire serve $(MODEL) $(ARGS)

test: .venv/has-test
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

include $(wildcard tests/*/targets.mk)

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-base .venv/has-torch .venv/has-test: .venv/has-%: $(INSTALLED_FROM) | $(BIN)/pip
	$(BIN)/pip install -e '.$(if $(filter base,$*),,[$*])'
	touch $@
