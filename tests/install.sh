#!/usr/bin/env bash
# Installs the last commit as a wheel and from a git URL, each in a fresh environment outside the
# checkout, and fits a path there. Then runs the manual's snippets on the wheel.
# The argument is the Python to use.
set -euo pipefail
python=${1:-python3}
checkout=$(git rev-parse --show-toplevel)
url="git+file://$checkout@$(git rev-parse HEAD)"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_COMPILE=0

check() {
    "$1/bin/python" - <<'EOF'
import importlib
import sys

import numpy as np

import jaxreg

assert jaxreg.__file__.startswith(sys.prefix)
X = np.random.default_rng(0).normal(size=(60, 8))
path = jaxreg.lasso_path(X, X[:, :2] @ [2, -1])
assert path.converged.all() and np.allclose(path.coef[-1], [2, -1, *[0] * 6], atol=0.01)
for extra in "sklearn", "plot":
    try:
        importlib.import_module(f"jaxreg.{extra}")
        sys.exit(f"the extra {extra} came without being asked for")
    except ModuleNotFoundError as error:
        assert f'pip install "jaxreg[{extra}]"' in str(error)
print(sys.version.split()[0], sys.prefix.rpartition("/")[2], path)
EOF
}

"$python" -m venv wheel
wheel/bin/pip wheel --no-deps --wheel-dir dist "$url"
wheel/bin/pip install dist/*.whl
check wheel

"$python" -m venv git
git/bin/pip install "$url"
check git
git/bin/pip install "jaxreg[sklearn,plot]"
git/bin/python -c "import jaxreg.plot, jaxreg.sklearn"

wheel/bin/pip install "$(echo dist/*.whl)[sklearn,plot,progress]" pandas polars pytest pytest-xdist \
    equinox statsmodels scikit-survival
git -C "$checkout" archive HEAD README.md docs tests/manual/test_docs.py | tar -x
wheel/bin/pytest -q -n auto -W error::jaxreg.ConvergenceWarning -k snippets tests
