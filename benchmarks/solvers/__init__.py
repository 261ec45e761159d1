"""Every solver that can be measured. Each has an adapter, which only its worker imports."""

from typing import Literal, NamedTuple

Kind = Literal["jaxreg", "peer", "baseline"]


class Solver(NamedTuple):
    kind: Kind
    adapter: str  # a module here, and its function from a `Problem` to a `Runner`
    dtype: str = "float64"
    python_variable: str = ""  # names the interpreter, if the solver needs one of its own


SOLVERS = {
    "jaxreg": Solver("jaxreg", "jaxreg.compiled"),
    "jaxreg-numpy": Solver("jaxreg", "jaxreg.at_once"),
    "jaxreg-float32": Solver("jaxreg", "jaxreg.compiled", "float32"),
    "scikit-learn": Solver("peer", "scikit_learn.prepare"),
    "scikit-learn-float32": Solver("peer", "scikit_learn.prepare", "float32"),
    "glmnet": Solver("peer", "glmnet.prepare"),
    "adelie": Solver("peer", "adelie.prepare", python_variable="JAXREG_ADELIE_PYTHON"),
    "celer": Solver("peer", "celer.prepare"),
    "skglm": Solver("peer", "skglm.prepare"),
    "jaxopt": Solver("peer", "jaxopt.prepare"),
    "glum": Solver("peer", "glum.prepare"),
    "himalaya": Solver("peer", "himalaya.prepare"),
    "l-bfgs": Solver("peer", "l_bfgs.prepare"),
    "numpy-ridge": Solver("peer", "numpy_ridge.fastest"),
    "numpy-solve": Solver("baseline", "numpy_ridge.by_solves"),
    "numpy-svd": Solver("baseline", "numpy_ridge.by_svd"),
    "numpy-fista": Solver("baseline", "numpy_lasso.by_fista"),
    "numpy-cd": Solver("baseline", "numpy_lasso.by_coordinate_descent"),
}
