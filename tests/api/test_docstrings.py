"""The examples in the docstrings run."""

import inspect
import re

import jax
import pytest

import jaxreg


def example(thing):
    return "".join(re.findall(r"```python\n(.*?)```", inspect.getdoc(thing) or "", re.DOTALL))


@pytest.mark.parametrize("name", [n for n in jaxreg.__all__ if example(getattr(jaxreg, n))])
@pytest.mark.filterwarnings("error::jaxreg.DataWarning")
def test_an_example_runs_after_the_packages_own(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with jax.enable_x64(False):
        exec(example(jaxreg) + example(getattr(jaxreg, name)), {})
