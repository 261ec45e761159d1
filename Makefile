PYTHON ?= python3

.PHONY: demo test test-full test-install lint bench

demo: .venv-demo/installed
	.venv-demo/bin/python examples/diabetes.py

test: .venv-test/installed
	.venv-test/bin/pytest -n auto --dist loadfile -m "not slow"

test-full: .venv-test/installed
	.venv-test/bin/pytest -n auto --dist loadfile

test-install:
	tests/install.sh $(PYTHON)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

# Each environment holds the extra of the same name.
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
