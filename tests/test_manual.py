"""The code in the README, the manual and the notebooks runs."""

import re
import runpy
from pathlib import Path

import jupytext
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if PYTHON_BLOCK.search(page.read_text(encoding="utf-8"))
]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.py"))
HEAVY = {"learning-curves.md", "limits.md"}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=pytest.mark.optimized) if p.name in HEAVY else p for p in PAGES],
    ids=lambda path: path.name,
)
def test_page(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        # Blank lines first, so that a traceback gives the page's own line numbers.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, page, "exec"), namespace)
    assert "sdrm" in namespace or any("sdrm" in repr(value) for value in namespace.values())


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.name)
def test_notebook(notebook, monkeypatch):
    assert {cell.cell_type for cell in jupytext.read(notebook).cells} == {"markdown", "code"}
    monkeypatch.setenv("SDRM_QUICK", "1")
    runpy.run_path(str(notebook), run_name="__main__")
    if notebook.name.startswith("figures"):
        headings = re.findall(r"## Figure \d+", notebook.read_text(encoding="utf-8"))
        assert len(plt.get_fignums()) == len(headings)
