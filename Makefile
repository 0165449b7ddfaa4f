PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock

.PHONY: serve test fuzz deblur bench playground sdks sdk-test image-test cluster gpu-test arm-test lock

serve: .venv/.serve
	$(BIN)/gradpipe serve $(ARGS)

test: .venv/.test
	for script in scripts/install-*.sh; do $$script || exit 1; done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	npm run --prefix tools/playground --silent check
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

fuzz: .venv/.test
	PYTHONPATH=tests $(BIN)/python -m fuzz $(ARGS)

deblur: .venv/.examples
	$(BIN)/python examples/deblur.py

cluster: .venv/.test
	scripts/install-cluster-tools.sh
	$(BIN)/python scripts/cluster.py $(ARGS)

bench: .venv/.test
	$(BIN)/python -m benchmarks.race $(ARGS)

gpu-test: .venv/.test
	$(INSTALL) "jax[cuda13]"
	scripts/test-gpu.sh $(ARGS)

arm-test: | $(BIN)/pip
	PYTHON=$(BIN)/python scripts/test-arm.sh $(ARGS)

# Formats the page's own files, and bundles its libraries again. Serving the page needs neither this nor Node.
playground:
	npm ci --prefix tools/playground --no-audit --no-fund
	npm run --prefix tools/playground format
	npm run --prefix tools/playground vendor

sdks: .venv/.test
	openapi/generate.sh $(ARGS)

sdk-test: .venv/.test
	$(INSTALL) openapi-generator-cli
	scripts/test-sdks.sh $(ARGS)

image-test:
	scripts/test-image.sh

# Pins what the environment holds now. Upgrade packages in it first.
lock: .venv/.test
	$(BIN)/pip list --format freeze --exclude gradpipe --exclude pip --exclude setuptools | sed 's/+.*//' > requirements.lock

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.serve: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/.examples: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable ".[examples]"
	touch $@ .venv/.serve

.venv/.test: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) --editable ".[dev,examples,cuda,dask,sample,s3,torch,jax]"
	touch $@ .venv/.serve .venv/.examples
