"""Drawings in each format, and the page in a real browser."""

import os
import shutil
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest
from playwright.sync_api import sync_playwright

import pullback as pb
from pullback.core.calls import use_kernels

AWKWARD = [
    "<script>",
    'a"b',
    "</script><img src=x onerror=alert(1)>",
    "a\\N\\",
    "&lt;",
    "<!--slot-->",
    "π ]",
]


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]


def slope():
    x = pb.variable([1.0, 2.0], "x")
    y = pb.sin(x) * x
    return {"y": y, "slope": pb.derive(y, x)}


def test_dot_has_the_graph_with_shapes_and_lines(tmp_path):
    pb.draw(slope(), tmp_path / "graph.dot")
    graph = pygraphviz.AGraph(tmp_path / "graph.dot")
    nodes = {node.attr["label"].split("\\n")[0]: node for node in graph.nodes()}
    line = slope.__code__.co_firstlineno + 2
    assert nodes["sin"].attr["label"] == f"sin\\nfloat32[2]\\ntest_draw.py:{line}"
    assert graph.predecessors(nodes["sin"]) == graph.predecessors(nodes["cos"]) == [nodes["x"]]
    assert "dashed" in nodes["cos"].attr["style"]
    assert "dashed" not in nodes["sin"].attr["style"]


@pytest.mark.parametrize("name", AWKWARD)
def test_a_name_stays_text_in_dot_and_svg(tmp_path, name):
    for suffix in ("dot", "svg"):
        pb.draw({name: pb.variable(1.0, name) + 1}, tmp_path / f"graph.{suffix}")
    from_dot = pygraphviz.AGraph(tmp_path / "graph.dot").draw(format="svg", prog="dot")
    for svg in (from_dot, (tmp_path / "graph.svg").read_bytes()):
        assert texts(svg).count(name) == 2


def test_a_history_is_drawn(tmp_path):
    pb.draw(pb.ones(3, requires_grad=True).exp().sum(), tmp_path / "graph.svg")
    assert {"leaf", "exp", "sum"} <= set(texts((tmp_path / "graph.svg").read_bytes()))


def test_mistakes_are_explained(tmp_path):
    with pytest.raises(ValueError, match=r"\.svg"):
        pb.draw(slope(), tmp_path / "graph.png")
    with pytest.raises(ValueError, match=r"pb\.variable"):
        pb.draw(pb.ones(2), tmp_path / "graph.svg")
    with pytest.raises(ValueError, match="Call it first"):
        pb.draw(pb.compile(pb.sin), tmp_path / "graph.svg")
    assert not list(tmp_path.iterdir())


def test_notebook_views_are_small_and_escaped():
    assert (pb.variable(1.0, "<script>") + 1)._repr_html_() is None
    table = ElementTree.fromstring(pb.arange(10_000).reshape(100, 100)._repr_html_())
    cells = [cell.text for cell in table.iter("td")]
    assert (len(cells), cells[0], cells[6], cells[-1]) == (169, "0", "…", "9999")
    corner = pb.sparse.from_dense(np.array([[0, 1.0], [0, 0]]))
    assert 'd="M1 0h1v1h-1z"' in corner._repr_html_()
    assert len(pb.sparse.eye(100_000)._repr_html_()) < 5000


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if path is None:
        pytest.skip("needs chromium on the PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def opened(browser, tmp_path):
    page, trouble = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.url.endswith("graph.html") or trouble.append(sent.url))

    def draw(subject, **options):
        pb.draw(subject, tmp_path / "graph.html", **options)
        page.goto((tmp_path / "graph.html").as_uri())
        return page

    yield draw
    page.close()
    assert not trouble


def test_the_page_pans_zooms_and_shows_details(opened):
    page = opened(slope())
    node = page.locator(".node", has_text="cos")
    before = node.bounding_box()
    page.mouse.move(20, 300), page.mouse.down(), page.mouse.move(70, 330), page.mouse.up()
    moved = node.bounding_box()
    assert (moved["x"] - before["x"], moved["y"] - before["y"]) == pytest.approx((50, 30), abs=1)
    page.mouse.move(moved["x"], moved["y"]), page.mouse.wheel(0, -200)
    page.wait_for_function("view.scale > 1.5")
    assert node.bounding_box()["width"] > 1.3 * before["width"]
    node.click()
    assert page.inner_text("#facts").startswith("backward")
    page.click("#reads button")
    assert page.inner_text("#title") == "x"


def test_names_stay_text_in_the_page(opened):
    page = opened(sum(pb.variable(1.0, name) for name in AWKWARD))
    for name in AWKWARD:
        page.fill("#search", name)
        assert page.inner_text("#title") == name
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_a_compiled_function_shows_its_kernels_with_times_and_code(opened):
    with use_kernels("native"):
        f = pb.compile(lambda x: pb.tanh(x @ x + 1))
        with pb.profile() as profile:
            f(pb.ones((8, 8)))
        page = opened(f, profile=profile)
    page.fill("#search", "tanh")
    assert page.inner_text("#title") == "matmul, add, tanh"
    assert " µs" in page.inner_text("#facts")
    assert "define " in page.inner_text("#code")


def test_search_finds_a_node_among_two_thousand(opened):
    y = x = pb.variable([1.0, 2.0], "x")
    for _ in range(290):
        y = pb.sin(y) * x
    needle = pb.variable(1.0, "lost")
    page = opened(pb.derive(y * needle, x))
    assert int(page.inner_text("#count").split()[0]) > 2000
    page.fill("#search", "lost")
    found, frame = page.locator(".match").bounding_box(), page.locator("main").bounding_box()
    assert found["height"] > 20
    assert 0 < found["x"] < frame["width"]
    assert frame["y"] < found["y"] < frame["y"] + frame["height"]
