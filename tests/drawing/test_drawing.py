"""Drawings, checked through the SVG that they give."""

import itertools
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import anabranch as ab
from anabranch import dataflow as df
from anabranch.drawing.picture import Step
from anabranch.drawing.rendering import _summary

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def graphviz():
    pytest.importorskip("pygraphviz")


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def boxes(svg):
    """The left, top, right and bottom of each box, by the first word of its label."""
    found = {}
    for group in ElementTree.fromstring(svg).iter(f"{SVG}g"):
        if group.get("class") == "cluster":
            outline = next(group.iter(f"{SVG}path")).get("d")
            numbers = [float(each) for each in re.findall(r"-?[\d.]+", outline)]
            xs, ys = numbers[::2], numbers[1::2]
            label = next(group.iter(f"{SVG}text")).text
            found[label.partition(":")[0]] = min(xs), min(ys), max(xs), max(ys)
    return found


def encloses(outer, inner):
    return all(a < b for a, b in zip(outer[:2] + inner[2:], inner[:2] + outer[2:], strict=True))


def collatz(n):
    return ab.while_loop(
        lambda n: n > 1, lambda n: ab.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), [n]
    )[0]


def collatz_graph():
    with df.Graph() as graph:
        collatz(df.placeholder(ab.int32, (), "n"))
    return graph


@pytest.mark.parametrize(
    "make",
    [lambda: ab.function(collatz).trace(6), collatz_graph, lambda: df.lower(collatz_graph())],
    ids=["computation", "graph", "switch and merge"],
)
def test_a_notebook_shows_a_branch_inside_its_loop(make, graphviz):
    svg = make()._repr_svg_()
    found = boxes(svg)
    assert encloses(found["loop"], found["branch"])
    assert encloses(found["branch"], found["true"])
    assert encloses(found["branch"], found["false"])
    assert "n" in texts(svg)


def test_a_graph_without_a_structured_form_is_drawn_as_it_is_wired(graphviz):
    with df.Graph() as graph:
        df.merge([df.next_iteration(df.enter(ab.constant(1), "frame")), ab.constant(2)])
    assert {"Enter", "NextIteration", "Merge"} <= set(texts(graph._repr_svg_()))


def test_a_large_graph_is_condensed(graphviz):
    with df.Graph() as graph:
        x = df.placeholder(ab.float32, (), "x")
        for _ in range(1000):
            x = ab.sin(x)
    shown = texts(graph._repr_svg_())
    counts = [int(text.split()[0]) for text in shown if re.fullmatch(r"\d+ sin", text, re.I)]
    assert sum(counts) == 1000
    assert len(counts) < 100


@pytest.mark.parametrize("suffix", ["svg", "html"])
def test_names_stay_text(anabranch, suffix, graphviz):
    names = ["<script>alert(1)</script>", '"]; a -> b &amp; \\N\\', "<b>é\x01</b>"]
    quoted = [name.replace("\\", "\\\\").replace('"', '\\"') for name in names]
    quoted[2] = quoted[2].replace("\x01", "\\001")
    lines = [f'node {{ name: "{quoted[0]}" op: "Placeholder" ']
    lines += ['attr { key: "dtype" value { type: DT_FLOAT } } }']
    for source, name in itertools.pairwise(quoted):
        lines += [f'node {{ name: "{name}" op: "<i>" input: "{source}" }}']
    Path("<u>.pbtxt").write_text("\n".join(lines), "utf-8")
    assert anabranch("draw", "<u>.pbtxt", "-o", f"out.{suffix}").exit_code == 0
    page = Path(f"out.{suffix}").read_text("utf-8")
    assert not re.search("<(script|b|i|u)>", page)
    svg = page[page.index("<svg") : page.index("</svg>") + 6]
    assert {*names[:2], "<b>é\\x01</b>", "<i>"} <= set(texts(svg))


def test_draw_shows_the_loop_of_a_trained_model(anabranch, roman, graphviz):
    assert anabranch("draw", roman, "-o", "roman.svg").exit_code == 0
    svg = Path("roman.svg").read_text("utf-8")
    assert "loop" in boxes(svg)
    assert {"numbers", "letters:0"} <= set(texts(svg))


def test_without_graphviz_the_message_names_the_extra(anabranch, roman, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    result = anabranch("draw", roman, "-o", "roman.svg")
    assert (result.exit_code, Path("roman.svg").exists()) == (1, False)
    assert "anabranch[draw]" in result.stderr
    assert "anabranch[draw]" in texts(collatz_graph()._repr_svg_())[0]


@pytest.mark.parametrize(
    ("titles", "expected"),
    [
        ("Pad Conv2D Mul Mul Add Relu", "Pad, Conv2D, 2 Mul, Add, Relu"),
        ("MatMul Relu MatMul Relu", "MatMul, Relu, MatMul, Relu"),
        (
            "Pad Cast Conv2D Mul Add Relu Conv2D Add Relu",
            "2 more, Conv2D, 3 more, Conv2D, Add, Relu",
        ),
    ],
)
def test_merged_ops_are_listed_in_their_order(titles, expected):
    steps = [Step("op", title, "", None) for title in titles.split()]
    assert ", ".join(_summary(steps)) == expected
