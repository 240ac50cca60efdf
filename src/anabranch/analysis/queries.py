"""Questions that many passes ask of a program."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from typing import TypeVar

from anabranch.ir import regions
from anabranch.ir.graph import Node, Value

Item = TypeVar("Item")


def is_loop(node: Node) -> bool:
    """Whether it repeats its body, as a map does too."""
    return node.primitive is regions.loop or node.primitive is regions.map_


def use_counts(nodes: Iterable[Node], results: Iterable[Value]) -> Counter[Value]:
    """How often a region reads each value. An inner region's reads count as one."""
    return Counter([*results, *(value for node in nodes for value in node.reads())])


def reachable(
    starts: Iterable[Item], edges: Mapping[Item, Iterable[Item]], barred: Container[Item] = ()
) -> set[Item]:
    """`starts`, and all that the edges lead to without entering `barred`."""
    found = set(starts)
    pending = list(found)
    while pending:
        for target in edges.get(pending.pop(), ()):
            if target not in found and target not in barred:
                found.add(target)
                pending.append(target)
    return found
