"""The picture of a traced program."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import PurePath

from anabranch.drawing.picture import Box, Picture, Step, type_text
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import TensorType, is_bool
from anabranch.support import tree
from anabranch.tracing.staging import Program


def picture_of_program(
    title: str, program: Program, region: Region, input_names: Sequence[str], result: tree.Structure
) -> Picture:
    """`region` is that of `program`, simplified."""
    drawer = _Drawer(Picture(title))
    inputs = [*input_names, *(cell.name for cell in program.reads)]
    for name, param in zip(inputs, region.params, strict=True):
        drawer.sources[param] = drawer.picture.step("input", name, _types([param]), None, ())
    drawer.region(region, None)
    outputs = ["result" + path for path in tree.paths(result)]
    outputs += [cell.name for cell in program.writes]
    for name, value in zip(outputs, region.results, strict=True):
        drawer.picture.step("output", name, _types([value]), None, drawer.find([value]))
    return drawer.picture


def _types(values: Sequence[Value]) -> str:
    types = (value.type for value in values)
    return ", ".join(
        type_text(each.dtype, each.known_shape) if isinstance(each, TensorType) else "list"
        for each in types
    )


def _place(node: Node) -> str:
    return PurePath(node.origin).name if node.origin.rpartition(":")[2].isdigit() else node.origin


class _Drawer:
    def __init__(self, picture: Picture) -> None:
        self.picture = picture
        self.sources: dict[Value, Step] = {}

    def find(self, values: Sequence[Value]) -> list[Step | None]:
        return [self.sources.get(value) for value in values]

    def region(self, region: Region, box: Box | None) -> None:
        for node in region.nodes:
            if not node.regions or not self.picture.may_open(box):
                step = self.op(node, box)
            elif node.primitive is regions.case:
                step = self.branch(node, box)
            else:
                step = self.loop(node, box)
            self.sources.update(dict.fromkeys(node.outputs, step))

    def op(self, node: Node, box: Box | None) -> Step:
        constants = [value.constant for value in node.inputs]
        title = node.primitive.name
        shown = ["·" if each is None or each.ndim else f"{each:.6g}" for each in constants]
        if node.primitive.elementwise and set(shown) != {"·"}:
            title += f"({', '.join(shown)})"
        return self.picture.step("op", title, _types(node.outputs), box, self.find(node.reads()))

    def branch(self, node: Node, parent: Box | None) -> Step:
        def side(region: Region, box: Box) -> list[Step | None]:
            self.region(region, box)
            return self.find(region.results)

        is_if = is_bool(node.inputs[0].tensor_type.dtype)
        labels = ["false", "true"] if is_if else [*map(str, range(len(node.regions) - 1)), "other"]
        sides = [
            (k, partial(side, region)) for k, region in zip(labels, node.regions, strict=False)
        ]
        return self.picture.branch(_place(node), parent, self.find(node.inputs)[0], sides)

    def loop(self, node: Node, parent: Box | None) -> Step:
        picture, (body,) = self.picture, node.regions
        box = picture.box("loop", _place(node), parent)
        carried = _types(body.params[1 + node.attrs.get("tested", 0) :])
        title = "each element" if node.primitive is regions.map_ else "each trip"
        start = picture.step("control", title, carried, box, self.find(node.inputs))
        self.sources.update(dict.fromkeys(body.params, start))
        self.region(body, box)
        end = picture.step("control", "next", "", box, self.find(body.results))
        picture.connect([end], start, "back")
        return end
