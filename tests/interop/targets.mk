INTEROP := .venv/interop
ISOLATED := $(INTEROP)/bin/python tests/interop/isolated.py $(INTEROP)/bin/python
INTEROP_ENVS += $(INTEROP)/installed

include tests/interop/vllm.mk

.PHONY: test-interop interop-envs lint-interop test-frameworks test-deployment bench-ray

test-interop: lint-interop test-frameworks test-deployment test-vllm

interop-envs: $(INTEROP_ENVS)

lint-interop: $(INTEROP)/installed
	$(INTEROP)/bin/python -m mypy --cache-dir $(INTEROP)/mypy $(wildcard realtime/talkwire/integrations/*.py)

test-frameworks: $(INTEROP)/installed
	$(ISOLATED) -m pytest -n 2 --dist loadfile $(addprefix tests/interop/test_,pipecat.py livekit.py sdks.py examples.py) $(ARGS)

test-deployment: $(INTEROP)/installed
	$(BIN)/pytest tests/interop/test_packaging.py
	$(ISOLATED) -m pytest -rs tests/interop/test_ray.py $(ARGS)

bench-ray: $(INTEROP)/installed
	PYTHONPATH=tests/support $(ISOLATED) benchmarks/ray_cost.py

# Pipecat pins older libraries than .venv has. This environment holds those, and finds the rest, such as torch, there.
$(INTEROP)/installed: tests/interop/requirements.txt .venv/has-test
	$(PYTHON) -m venv $(INTEROP)
	echo "$(CURDIR)"/.venv/lib/python*/site-packages > $$(echo $(INTEROP)/lib/python*/site-packages)/under.pth
	$(INTEROP)/bin/pip install --quiet -e '.[pipecat,livekit,ray]' -r $<
# The tests have no network, so their models are fetched now.
	$(BIN)/python -c 'from talkwire.check.hearing import load_whisper; load_whisper()'
	$(BIN)/python -c 'from talkwire_engine.models.registry import find_model; find_model("piper:en_US-ljspeech-medium").download_weights(None)'
	touch $@
