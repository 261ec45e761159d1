import re
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets_run_and_converge(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    names = {}
    for package in re.findall(r"^(?:from|import) (\w+)", "".join(snippets(page)), re.MULTILINE):
        pytest.importorskip(package)
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
        exec("\n".join(snippets(page)), names)
        pyplot.close("all")
        flags = [
            getattr(value, flag)
            for value in names.values()
            for flag in ("converged", "converged_")
            if hasattr(value, flag) and not isinstance(value, type)
        ]
        assert all(map(np.all, flags))
        assert flags or np.isfinite(names["gradient"]).all()
