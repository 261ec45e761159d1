"""Optional dependencies."""

from importlib.util import find_spec


def require(module: str, extra: str) -> None:
    """Raise, with the command that installs it, unless ``module`` can be imported."""
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f'{module} is not installed. Run: pip install "jaxreg[{extra}]"', name=module
        )
