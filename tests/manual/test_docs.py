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


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """The names by which a link can refer to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return not target.exists() or (anchor != "" and anchor not in anchors(target))


def has_converged(names):
    """For each result or estimator among the variables, whether all its fits converged."""
    return [
        np.all(getattr(value, flag))
        for value in names.values()
        for flag in ("converged", "converged_")
        if hasattr(value, flag) and not isinstance(value, type)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\(([^):]+)\)", prose(page))
    assert [link for link in links if is_broken(link, page)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\) \|", prose(PAGES[0]), re.MULTILINE)
    assert {page.name for page in PAGES[1:]} <= set(listed)


def test_the_code_names_only_pages_that_exist():
    files = [file for folder in ("jaxreg", "examples") for file in (ROOT / folder).rglob("*.py")]
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow_unless("^(?!jax|large-data|structured|statistics|contributing|losses|compiling)")
def test_snippets_run_and_converge(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    names = {}
    for package in re.findall(r"^(?:from|import) (\w+)", "".join(snippets(page)), re.MULTILINE):
        pytest.importorskip(package)
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
        # A later snippet may reuse a name, so each one's results are checked before the next runs.
        for snippet in snippets(page):
            exec(snippet, names)
            pyplot.close("all")
            assert all(has_converged(names)), snippet
            assert np.isfinite(names.get("gradient", 0)).all(), snippet
    assert has_converged(names)
