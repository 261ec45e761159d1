import re
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets_run_and_converge(page):
    names = {}
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
        exec("\n".join(snippets(page)), names)
        results = [value for value in names.values() if hasattr(value, "converged")]
        assert all(result.converged.all() for result in results)
        assert results or jax.numpy.isfinite(names["gradient"]).all()
