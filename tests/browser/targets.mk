# The demo page and its JavaScript module, in Chromium and Firefox. docs/page.md lists what this needs.
BROWSER_TOOLS := tests/browser/node_modules

.PHONY: test-browser lint-web

test-browser: lint-web .venv/has-test
	$(BIN)/pytest -n 2 --dist loadfile tests/browser $(ARGS)

lint-web: $(BROWSER_TOOLS)
	cd tests/browser && node_modules/.bin/biome check --error-on-warnings . ../../web ../../examples/*.html
	$(BROWSER_TOOLS)/.bin/tsc --project tests/browser

$(BROWSER_TOOLS): tests/browser/package.json
	npm install --prefix tests/browser --no-package-lock --no-audit --no-fund --ignore-scripts
	touch $@
