PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt

# The tests start many processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow test-browser test-install test-live test-deploy test-buckets test-serving test-prism test-hub test-lowest lint

install: $(VENV)/.installed

demo: $(VENV)/.product
	$(BIN)/tu demo

# The environment is made once, so later targets keep the Python that it was made with.
$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))' || { \
		echo 'tu-drift and its TensorFlow need Python 3.11 to 3.14. Name one, as in: make demo PYTHON=python3.13' >&2; \
		exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

$(VENV)/.product: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	touch $@

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not slow'

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow

# Needs Chromium.
test-browser: install
	$(BIN)/pytest tests/browser

# Needs git, Python 3.11 and a later Python.
test-install: install
	$(BIN)/pytest tests/install -k "$(TESTS)"

# Needs Java 17, Maven, Go, and Debian's prometheus and prometheus-alertmanager.
test-live: install .cache/emulators
	$(BIN)/pytest tests/live

# Needs Java 17, Maven, iproute2 and micromamba. It fetches Flink, Beam's runner for it, Kafka, Airflow and buildah.
test-deploy: install .cache/airflow
	$(BIN)/pytest tests/deploy -k "$(TESTS)"

# Needs Go, iproute2 and micromamba. The clouds' clients look for credentials, so the tests have a network of their own.
test-buckets: install .cache/emulators .cache/seaweedfs
	unshare --net --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest tests/buckets'

# Needs iproute2. MLflow comes with the clouds' clients, so the servers have a network of their own.
test-serving: install .cache/servers
	unshare --net --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest tests/serving/test_servers.py'

.cache/emulators: $(wildcard tests/live/emulators/*)
	go build -C tests/live/emulators -o $(CURDIR)/$@ .

.cache/seaweedfs:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge seaweedfs </dev/null

.cache/airflow: | install
	$(BIN)/uv venv --quiet --python $(BIN)/python $@
	$(BIN)/uv pip install --quiet --python $@/bin/python 'apache-airflow>=3,<4'

.cache/servers: tests/serving/servers.txt constraints.txt | install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $@
	$(BIN)/uv pip install --quiet --python $@/bin/python --requirement $< $$(grep '^scikit-learn==' constraints.txt)

# Needs Go, Java 17, Maven and iproute2. Prism listens on every interface, so the test has a network of its own.
test-prism: install
	GOBIN=$(CURDIR)/.cache/prism go install github.com/apache/beam/sdks/v2/go/cmd/prism@v2.78.0
	deploy/kafka/run.sh --fetch-only
	PRISM=.cache/prism/prism unshare --net --map-root-user sh -c 'ip link set lo up && $(BIN)/pytest tests/prism'

# Downloads PyTorch, in an environment of its own, and two models from the Hugging Face hub.
test-hub: install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .cache/torch
	$(BIN)/uv pip install --quiet --python .cache/torch/bin/python --constraint constraints.txt --editable '.[torch]' pandas pytest sentence-transformers
	.cache/torch/bin/pytest tests/hub

# Runs the quick tests on the lowest version of each dependency that pyproject.toml allows.
test-lowest: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .cache/lowest
	$(BIN)/uv pip install --quiet --python .cache/lowest/bin/python --resolution lowest-direct --editable '.[aws,gcp,kafka,onnx]'
	$(BIN)/uv pip freeze --quiet --python .cache/lowest/bin/python --exclude-editable >.cache/lowest/versions.txt
	$(BIN)/uv pip install --quiet --python .cache/lowest/bin/python --constraint .cache/lowest/versions.txt --editable '.[dev]'
	.cache/lowest/bin/pytest --numprocesses 2 --dist loadfile -m 'not slow' -k "$(TESTS)"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
