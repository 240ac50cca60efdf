"""Lays a picture out with Graphviz, as SVG, PNG or a web page. Names are only ever text."""

from __future__ import annotations

import html
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from anabranch.drawing.picture import Box, Picture, Step, printable
from anabranch.support.errors import UnsupportedError

_LONGEST_LINE = 36
_COSTLY = ("conv", "matmul", "lstm", "gru", "einsum")
_LISTED_OPS = 4
_MOST_CURVED_ARROWS = 500
_TOOLTIP_LINES = 40
_STEP_STYLES = {
    "op": 'fillcolor="#ffffff" color="#8a93a0"',
    "missing": 'fillcolor="#fde0dd" color="#c0392b"',
    "input": 'fillcolor="#dff3e0" color="#3d8b48"',
    "output": 'fillcolor="#ece2f7" color="#7a52a8"',
    "control": 'fillcolor="#e4e8ee" color="#4b5563"',
}
_BOX_STYLES = {
    "loop": 'fillcolor="#eaf2fd" color="#3b73c4" fontcolor="#24508f" style="rounded,filled"',
    "branch": 'fillcolor="#fdf3e1" color="#c98a1b" fontcolor="#85590b" style="rounded,filled"',
    "part": 'color="#8a93a0" fontcolor="#4b5563" style="rounded,dashed"',
}
_ARROW_STYLES = {
    "data": "",
    "order": "style=dotted",
    "back": 'style=dashed color="#3b73c4" dir=back',
}
_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<title>{title}</title>
<style>
body {{ font: 14px Helvetica, Arial, sans-serif; margin: 1em; color: #1f2933; background: #fff }}
h1 {{ font-size: 1.3em }}
svg {{ display: block; margin: 1em auto }}
#fit:checked ~ svg {{ max-width: 100%; height: auto }}
.node:hover path {{ stroke-width: 3 }}
.edge:hover path {{ stroke-width: 3; stroke: #000 }}
</style>
<h1>{title}</h1>
<p>Blue boxes are loops and orange ones branches. Inputs are green, outputs violet, and ops that
are not implemented red. Point at a step to see the nodes in it.</p>
<input id="fit" type="checkbox" checked> <label for="fit">Fit the window</label>
{svg}
</html>
"""


def _drawn(picture: Picture, format: str) -> bytes:
    try:
        import pygraphviz
    except ImportError:
        raise UnsupportedError("drawing needs Graphviz: pip install 'anabranch[draw]'") from None
    return pygraphviz.AGraph(string=_dot(picture)).draw(format=format, prog="dot")


def to_png(picture: Picture) -> bytes:
    return _drawn(picture, "png")


def to_svg(picture: Picture) -> str:
    svg = _drawn(picture, "svg").decode()
    return svg[svg.index("<svg") :]


def to_html(picture: Picture) -> str:
    return _PAGE.format(title=html.escape(printable(picture.title)), svg=to_svg(picture))


def _escaped(text: str) -> str:
    """Graphviz reads entities, and gives a backslash a meaning."""
    return html.escape(printable(text)).replace("\\", "\\\\")


def _line(text: str) -> str:
    return _escaped(text if len(text) <= _LONGEST_LINE else "…" + text[1 - _LONGEST_LINE :])


def _is_costly(title: str) -> bool:
    return title != "convert" and any(word in title.lower() for word in _COSTLY)


def _caption(step: Step) -> str:
    """Less the name scope that its box has already given."""
    box = step.box.parent if step.box and step.box.kind == "part" else step.box
    scopes = box.label.split("/") if box else []
    parts = step.caption.split("/")
    while len(parts) > 1 and scopes and parts[0] == scopes[0]:
        del parts[0], scopes[0]
    return "/".join(parts)


def _summary(steps: list[Step]) -> list[str]:
    """The ops of a group in their order, a few to a line. Of many, the costly and the last."""
    runs = [(title, len([*run])) for title, run in groupby(step.title for step in steps)]
    listed = sorted(range(len(runs)), key=lambda at: _is_costly(runs[at][0]))[-_LISTED_OPS:]
    names = []
    for is_listed, places in groupby(range(len(runs)), listed.__contains__):
        part = [runs[at] for at in places]
        if not is_listed and len(part) > 1:
            part = [("more", sum(count for _, count in part))]
        names += [title if count == 1 else f"{count} {title}" for title, count in part]
    return [", ".join(names[at : at + 2]) for at in range(0, len(names), 2)]


def _step(step: Step) -> str:
    members = [*step.merged, step]
    lines = [_line(line) or " " for line in _summary(members)]
    if step.caption:
        lines.append(f'<font point-size="9" color="#56606d">{_line(_caption(step))}</font>')
    tooltip = "&#10;".join(_escaped(f"{s.title} {s.caption}") for s in members[-_TOOLTIP_LINES:])
    return f'[label=<{"<br/>".join(lines)}> tooltip="{tooltip}" {_STEP_STYLES[step.kind]}]'


def _below_heads(picture: Picture) -> Iterator[tuple[Step, Step]]:
    """The pairs that keep the step which opens a loop or a branch at the top of its box."""
    heads = {step.box: step for step in reversed(picture.steps) if step.kind == "control"}
    held = {target for source, target in picture.arrows if source.box is target.box}
    for step in picture.steps:
        box = step.box.parent if step.box and step.box.kind == "part" else step.box
        if box in heads and step.kind != "control" and step not in held:
            yield heads[box], step


def _dot(picture: Picture) -> str:
    numbers = {step: number for number, step in enumerate(picture.steps)}
    contents: defaultdict[Box | None, list[str]] = defaultdict(list)
    for step, number in numbers.items():
        contents[step.box].append(f"{number} {_step(step)}")
    for number, box in reversed(list(enumerate(picture.boxes))):  # inner ones first
        if contents[box]:
            kind = "" if box.kind == "part" else f"{box.kind}: "
            head = f'label=<{kind}{_line(box.label)}> tooltip="{_escaped(box.label)}"'
            inside = "\n".join([head, _BOX_STYLES[box.kind], *contents[box]])
            contents[box.parent].append(f"subgraph cluster_{number} {{\n{inside}\n}}")
    arrows = []
    for ends, kind in picture.arrows.items():
        upper, lower = reversed(ends) if kind == "back" else ends
        arrows.append(f"{numbers[upper]} -> {numbers[lower]} [{_ARROW_STYLES[kind]}]")
    arrows += [f"{numbers[a]} -> {numbers[b]} [style=invis]" for a, b in _below_heads(picture)]
    settings = [
        "graph [fontname=Helvetica fontsize=12 labeljust=l newrank=true nodesep=0.2 ranksep=0.3]",
        'node [fontname=Helvetica fontsize=11 shape=box style="rounded,filled" height=0.3]',
        'edge [color="#6b7480" arrowsize=0.6]',
    ]
    if len(arrows) > _MOST_CURVED_ARROWS:  # a rough layout, since a fine one would take minutes
        settings.append("graph [splines=line mclimit=0.1 nslimit=1 nslimit1=1 remincross=false]")
    return "\n".join(["digraph drawing {", *settings, *contents[None], *arrows, "}"])
