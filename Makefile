PYTHON ?= python3
# Those two variables would hold NumPy and the peers to an older BLAS kernel.
BENCH = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv-bench/bin/python -m benchmarks

QUICK = -n auto --dist loadfile --quick-compile -m "not slow"

# The lower bounds in pyproject.toml.
OLDEST = jax==0.10.2 narwhals~=2.0.0 numpy~=2.0.0 optax==0.2.6 scipy~=1.14.0 threadpoolctl~=3.5.0

# These make plain calls, which run at once unless they are forced to compile.
BOTH_WAYS = solvers losses selection exact stats

# Each brings the submodules in its __all__.
DOCUMENTED = jaxreg jaxreg.plot jaxreg.sklearn jaxreg.tables

.PHONY: demo docs test test-full test-oldest test-install lint bench bench-all

demo: .venv-demo/installed
	.venv-demo/bin/python examples/diabetes.py

docs: .venv-docs/installed
	.venv-docs/bin/pdoc --docformat google --output-directory build/api $(DOCUMENTED)

test: .venv-test/installed
	.venv-test/bin/pytest $(QUICK)

test-full: .venv-test/installed
	.venv-test/bin/pytest -n auto --dist loadfile
	.venv-test/bin/pytest -n auto --dist worksteal --way compiled -m "not slow" $(BOTH_WAYS:%=tests/%)

test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet --disable-pip-version-check --editable ".[test]" $(OLDEST)
	.venv-oldest/bin/pytest $(QUICK)

test-install:
	tests/install.sh $(PYTHON)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

# The README's figures, unless ARGS names other suites.
bench: .venv-bench/installed
	$(BENCH) $(ARGS)

# Every timed table in the docs.
bench-all: .venv-bench/installed
	$(BENCH) all $(ARGS)

# Each environment holds the extra of the same name.
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
