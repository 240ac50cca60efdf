"""The IR as text. Names depend only on the order of definition."""

from typing import Any

import numpy as np

from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import ListType, Size, Type
from anabranch.support.limits import deep_recursion

_SHOWN_ELEMENTS = 8


def print_region(region: Region, marked: Node | None = None) -> str:
    """`marked` is a node to point at."""
    printer = _Printer(marked)
    with deep_recursion():
        printer.region(region, "")
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self, marked: Node | None) -> None:
        self.marked = marked
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.sizes: dict[Size, str] = {}

    def region(self, region: Region, indent: str) -> None:
        header = f"{indent}({', '.join(map(self.definition, region.params))})"
        if region.captures:
            header += f" captures({', '.join(map(self.use, region.captures))})"
        self.lines.append(header + " {")
        for node in region.nodes:
            self.node(node, indent + "  ")
        self.lines.append(f"{indent}  return {', '.join(map(self.use, region.results))}".rstrip())
        self.lines.append(indent + "}")

    def node(self, node: Node, indent: str) -> None:
        arguments = [*map(self.use, node.inputs)]
        arguments += [f"{name}={_attribute(value)}" for name, value in node.attrs.items()]
        line = f"{node.primitive.name}({', '.join(arguments)})"
        if node.outputs:
            line = f"{', '.join(map(self.definition, node.outputs))} = {line}"
        if node.device is not None:
            line += f" on {node.device}"
        self.lines.append(indent + line + ("    <--- here" if node is self.marked else ""))
        for region in node.regions:
            self.region(region, indent + "  ")

    def definition(self, value: Value) -> str:
        return f"{self.use(value)}: {self.type(value.type)}"

    def use(self, value: Value) -> str:
        if value.constant is None:
            return self.names.setdefault(value, f"%{len(self.names)}")
        if value.constant.size > _SHOWN_ELEMENTS:
            return f"<{value.type}>"
        return f"{value.constant.tolist()}:{value.constant.dtype}"

    def type(self, type_: Type) -> str:
        if isinstance(type_, ListType):
            return f"list<{self.type(type_.element) if type_.element else ''}>"
        return f"{type_.dtype}[{','.join(map(self.extent, type_.shape))}]"

    def extent(self, size: int | Size | None) -> str:
        if isinstance(size, Size):
            return self.sizes.setdefault(size, f"n{len(self.sizes)}")
        return "?" if size is None else str(size)


def _attribute(value: Any) -> str:
    if isinstance(value, np.dtype):
        return str(value)
    return getattr(value, "__name__", None) or repr(value)
