"""Def-use chains. A node reads its inputs and what its regions capture."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from anabranch.ir.graph import Node, Region, Value


def makers(nodes: Iterable[Node]) -> dict[Value, Node]:
    return {output: node for node in nodes for output in node.outputs}


def readers(nodes: Iterable[Node]) -> dict[Value, list[Node]]:
    """Those of `nodes` that read each value, in order."""
    found = defaultdict(list)
    for node in nodes:
        for value in dict.fromkeys(node.reads()):
            found[value].append(node)
    return found


def all_uses(region: Region) -> dict[Value, list[Node | None]]:
    """The nodes at any depth that have each value as an input, and None where it is a result."""
    found: dict[Value, list[Node | None]] = defaultdict(list)
    results = list(region.results)
    for node in region.walk():
        results += [value for inner in node.regions for value in inner.results]
        for value in node.inputs:
            found[value].append(node)
    for value in results:
        found[value].append(None)
    return found


def use_counts(nodes: Iterable[Node], results: Iterable[Value]) -> Counter[Value]:
    return Counter([*results, *(value for node in nodes for value in node.reads())])


def last_reads(nodes: Sequence[Node], results: Iterable[Value]) -> dict[Value, int]:
    """For each value that is read, the position of its last reader. Results come last."""
    last = {value: at for at, node in enumerate(nodes) for value in node.reads()}
    return last | dict.fromkeys(results, len(nodes))
