# Each target sets up what it needs in .venv*/, and needs only Python 3.10 or later.
PYTHON ?= python3
BIN := .venv/bin
# Most tests wait more than they compute. But Ray 2.61 aborts where it is starved as it starts.
JOBS ?= 3
# Without Ray, many tests wait on the emitter's real time limits.
QUICK_JOBS ?= 6

# Ray 2.44 has no wheels for Python 3.13, where the next release stands in for it.
OLDEST_RAY := "ray[default]==2.44.*; python_version < '3.13'" \
              "ray[default]==2.45.*; python_version == '3.13'"

.PHONY: demo quick test bench lint format alerts failures environments clean

demo: .venv/has-ray
	@$(BIN)/raylog-otel demo

# Lint, and every test that needs no Ray and no real backend, but for the few marked `large`.
quick: lint .venv/has-test
	$(BIN)/pytest -q -n $(QUICK_JOBS) --dist loadgroup --fork-commands \
	    -m "not external and not large" --ignore tests/e2e $(ARGS)

test: environments components
	OLDEST_RAY_PYTHON=.venv-oldest/bin/python $(BIN)/pytest -n $(JOBS) --dist loadfile $(ARGS)

# For example: make bench FLUENT_BIT=/opt/fluent-bit/bin/fluent-bit ARGS=backlog
bench: .venv/has-ray .venv/has-bench .cache/first-release
bench: $(if $(shell command -v go),peers .cache/bin/victoria-logs)
	@$(BIN)/python -m benchmarks $(if $(FLUENT_BIT),--fluent-bit '$(FLUENT_BIT)') $(ARGS)

.cache/first-release:
	mkdir -p $@.new && git archive c15651c raylog_otel | tar -x -C $@.new && mv $@.new $@

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/has-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

alerts:
	PYTHONPATH=. $(PYTHON) collector-config/render_alerts.py

failures:
	PYTHONPATH=. $(PYTHON) docs/list_failures.py

environments: .venv/has-ray .venv/has-test .venv-oldest/has-ray

clean:
	rm -rf .venv .venv-oldest

$(BIN)/pip:
	@$(PYTHON) -m venv .venv

.venv/has-ray: pyproject.toml | $(BIN)/pip
	@echo "Installing raylog-otel and Ray into .venv, which takes about a minute"
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[ray]"
	@touch $@

.venv/has-test .venv/has-lint .venv/has-bench: .venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

.venv-oldest/has-ray: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --disable-pip-version-check --editable ".[ray]" $(OLDEST_RAY)
	@touch $@

include tests/components/components.mk
include tests/deploy/deploy.mk
