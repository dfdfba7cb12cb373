PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
NOTEBOOKS = $(wildcard notebooks/*.ipynb)

.PHONY: report lab test test-more conformance lint notebooks api sample bench

report: $(VENV)/.run  ## The report on the sample, or on LOGS=path, as report.html
	$(BIN)/episodic report $(LOGS) -o report.html

lab: $(VENV)/.run  ## The notebooks in JupyterLab, on the sample or on LOGS=path
	$(BIN)/episodic lab $(LOGS)

test: $(VENV)/.dev  ## The tests, the docs' examples and the notebooks' outputs
	$(BIN)/pytest -n auto --dist loadfile --nbval --nbval-current-env -m "not spark and not corpus"

test-more: $(VENV)/.spark  ## The tests on Spark, which needs Java, and on the real logs in EPISODIC_CORPUS
	$(BIN)/pytest -n auto --dist loadfile -m "spark or corpus" tests

conformance: $(VENV)/.dev  ## The newest Claude Code and Codex against a scripted server; needs Linux and npm
	$(BIN)/python -m conformance

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: $(VENV)/.dev  ## Refresh the notebooks' committed outputs
	$(BIN)/jupyter nbconvert --to notebook --execute --inplace --ExecutePreprocessor.record_timing=False $(NOTEBOOKS)

api: $(VENV)/.dev  ## Write docs/api.md and the JSON Schema from the code
	$(BIN)/python docs/make_api.py

sample: $(VENV)/.run  ## Write data/sample again
	$(BIN)/python -m episodic_analysis.simulation

bench: $(VENV)/.dev  ## Speed beside the peers; ONLY="name ..." picks some
	$(BIN)/python -m benchmarks.speed $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ $(VENV)/.run

$(VENV)/.spark: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet -e ".[spark]"
	touch $@
