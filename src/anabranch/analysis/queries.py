"""Questions that many passes ask of a program."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, TypeVar

from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import Primitive
from anabranch.primitives import elementwise

Item = TypeVar("Item")


def shape_of(value: Value) -> Any:
    return value.tensor_type.shape


def maker(value: Value, primitive: Primitive) -> Node | None:
    """The node that gives `value`, if it is a use of `primitive`, which has no regions."""
    return value.node if value.node is not None and value.node.primitive is primitive else None


def widens(node: Node) -> bool:
    """Whether it only converts an array to more bits."""
    if node.primitive is not elementwise.convert:
        return False
    old, new = node.inputs[0].tensor_type, node.outputs[0].tensor_type
    return old.rank > 0 and old.dtype.kind == new.dtype.kind and old.dtype < new.dtype


def same_value(first: Value, second: Value) -> bool:
    """Whether they are one value, or small constants with the same bits."""
    if first is second or first.constant is None or second.constant is None:
        return first is second
    is_small = first.type == second.type and first.constant.size <= 256
    return is_small and first.constant.tobytes() == second.constant.tobytes()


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
