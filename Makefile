PYTHON ?= python3
BIN := .venv/bin
# The deploy files and the page are copied at install time, so a change to one installs again.
INSTALLED_FROM := pyproject.toml constraints.txt $(wildcard deploy/*.yaml web/* web/*/*)
# Piper voices need no torch; every other model does.
RUN_EXTRA := $(if $(filter-out piper:% %.onnx,$(MODEL)),torch,base)

.PHONY: run test test-slow lint constraints

run: .venv/has-$(RUN_EXTRA)
	$(BIN)/talkwire serve $(MODEL) $(ARGS)

# Three workers fill two cores, since many tests wait for a server.
test: .venv/has-test
	$(BIN)/pytest -n 3 --dist loadfile -m "not slow" $(ARGS)

test-slow: .venv/has-test
	$(BIN)/pytest -n 2 --dist loadfile -m slow $(ARGS)

include $(wildcard tests/*/targets.mk)

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The versions that `make run`, `make test` and the Dockerfile install, for every Python and platform at once.
# torch moves by hand, since its CUDA build sets the driver that the README names.
TORCH := 2.13.0
constraints: .venv/has-test
	echo 'torch==$(TORCH)' | $(BIN)/uv pip compile pyproject.toml --extra test --constraint - --upgrade --universal \
		--python-version 3.11 --no-annotate --no-emit-package talkwire --custom-compile-command 'make constraints' \
		--quiet --output-file constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-base .venv/has-torch .venv/has-test: .venv/has-%: $(INSTALLED_FROM) | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt -e '.$(if $(filter base,$*),,[$*])'
	touch $@
