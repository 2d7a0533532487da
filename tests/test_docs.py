"""The manual's code runs, the site builds, and every public name has an example."""

import inspect
import re
from pathlib import Path

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config

import pullback as pb
from tools.reference import public_objects

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_the_code_of_a_page_runs_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names, default = page.read_text("utf-8"), {"__name__": "__main__"}, pb.get_default_dtype()
    code = ""
    for block in BLOCK.finditer(text):  # Each block keeps the line numbers that it has in the page.
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    script = tmp_path / f"{page.name}.py"  # `pb.loops` reads a function's source.
    script.write_text(code, "utf-8")
    try:
        exec(compile(code, str(script), "exec"), names)
    finally:
        pb.set_default_dtype(default)


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)\)", PAGES[0].read_text("utf-8")))
    assert linked == {page.name for page in PAGES[1:]} - {"reference.md"}


def test_the_site_builds_with_no_broken_link(tmp_path):
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path)))
    assert "pb.sparse.solve" in (tmp_path / "reference" / "index.html").read_text("utf-8")


def test_every_public_name_has_an_example():
    assert [
        name for name, each in public_objects() if ">>>" not in (inspect.getdoc(each) or "")
    ] == []
