"""A region as nested lists, since pickling its graph would recurse along every chain of nodes."""

from typing import Any

from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import forget_sizes


def flattened(region: Region, numbers: dict[Value, int] | None = None) -> tuple[Any, ...]:
    """Which unknown sizes are equal is left out. Tracing the region again finds that anew."""
    known = {} if numbers is None else numbers

    def defined(values: tuple[Value, ...]) -> list[Any]:
        known.update({value: at for at, value in enumerate(values, len(known))})
        return [forget_sizes(value.type) for value in values]

    def used(values: tuple[Value, ...]) -> list[Any]:
        return [known[v] if v.constant is None else (v.type, v.constant) for v in values]

    params, nodes = defined(region.params), []
    for node in region.nodes:
        inner = [flattened(each, known) for each in node.regions]
        details = node.primitive, node.attrs, node.origin, node.device
        nodes.append((used(node.inputs), inner, defined(node.outputs), *details))
    return params, nodes, used(region.results)


def restored(flat: tuple[Any, ...], values: list[Value] | None = None) -> Region:
    known = [] if values is None else values

    def defined(types: list[Any]) -> list[Value]:
        known.extend(map(Value, types))
        return known[len(known) - len(types) :]

    def used(items: list[Any]) -> list[Value]:
        return [known[x] if isinstance(x, int) else Value(x[0], constant=x[1]) for x in items]

    params, nodes = defined(flat[0]), []
    for inputs, inner, outputs, primitive, attrs, *place in flat[1]:
        regions = [restored(each, known) for each in inner]
        nodes.append(Node(primitive, used(inputs), defined(outputs), attrs, regions, *place))
    return Region(params, nodes, used(flat[2]))
