# What users install, in clean environments: the newest releases that pyproject.toml allows, and its floors.
.PHONY: test-install

test-install: .venv/has-test
	$(BIN)/pytest -n 2 --dist loadgroup tests/install $(ARGS)
