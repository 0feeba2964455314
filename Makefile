BIN := .venv/bin
PARALLEL := --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: run up test test-unit test-long lint docs bench setup lock

## Run the pipeline once, on a generated event log.
run: setup
	@$(BIN)/nightshelf demo

## Airflow and MLflow's UI on loopback, until Ctrl-C.
up: setup
	@exec $(BIN)/python infra/up.py

## The S3 tests run SeaweedFS. They are skipped if it is missing and there is no conda to install it with.
.tools/seaweedfs:
	@for conda in micromamba mamba conda; do command -v $$conda >/dev/null && \
		exec $$conda create --quiet --yes --prefix "$$PWD/$@" --override-channels --channel conda-forge seaweedfs; \
	done; true

## The tests that need no JVM and no server.
test-unit: setup
	$(BIN)/pytest $(PARALLEL) tests/unit $(ARGS)

## All tests except those marked `long`. tests/conftest.py schedules the slow ones first.
test: setup .tools/seaweedfs
	$(BIN)/pytest $(PARALLEL) $(ARGS)

## The tests that take minutes each, such as those of Airflow's scheduler and of fifty killed runs.
test-long: setup .tools/seaweedfs
	$(BIN)/pytest $(PARALLEL) -m long $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy nightshelf benchmarks infra/up.py examples/*/nightshelf_*.py
	$(BIN)/lint-imports

## Regenerate the tables of settings and columns in docs/.
docs: setup
	$(BIN)/python docs/generate_settings.py
	$(BIN)/python docs/generate_tables.py

## Compare speed with other libraries. RecBole pins old dependencies, so it is installed without them, outside .venv.
## With DATA=DIRECTORY, which holds gowalla, also compare with Spark ALS.
bench: setup
	PATH="$$PATH:.tools/bin" uv pip install --quiet --python .venv --target .tools/recbole --no-deps \
		recbole==1.2.1 absl-py colorama colorlog tabulate tensorboard texttable
	PYTHONPATH=.tools/recbole $(BIN)/python -m benchmarks
	$(if $(DATA),$(BIN)/python -m benchmarks.beside_als "$(DATA)")

setup:
	@sh infra/setup.sh

## Upgrade every library in constraints.txt to its newest release.
lock: setup
	PATH="$$PATH:.tools/bin" uv pip compile --quiet --universal --upgrade --all-extras --no-annotate \
		--custom-compile-command 'make lock' --output-file constraints.txt pyproject.toml
