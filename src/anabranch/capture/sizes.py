"""Shows a size that is known only at run time as None, to the code that looks for that.

Rewritten code gets a `LiveShape`, whose entries are the sizes themselves. Otherwise
`x.shape[0] == 0` would be quietly false, and `y[x.shape[0]:]` all of `y`. But `x.shape` promises
None, so the text is searched for the two uses that do not compute with a size: a test for None or
for a class, and a note that is left for code outside the function. Those go through `as_declared`.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from typing import Any

from anabranch.arrays.open_shapes import OpenShape, OpenSize
from anabranch.capture.syntax import walk, walk_scope

_MARK = "sees_declared_sizes"
_STORING = ("add", "insert", "setdefault", "update")
_LONGEST_SHAPE = 64


def as_declared(value: Any) -> Any:
    """`value` with None for each entry of a shape that is not known when compiling."""
    if type(value) is OpenSize:
        return None
    is_short = type(value) in (list, tuple) and len(value) <= _LONGEST_SHAPE
    if is_short and OpenSize in map(type, value):
        return type(value)(None if type(item) is OpenSize else item for item in value)
    return OpenShape.of(value._sizes) if isinstance(value, OpenShape) else value


def is_marked(node: ast.AST) -> bool:
    return hasattr(node, _MARK)


def mark_observers(definition: ast.AST) -> None:
    """Marks the expressions whose values are to go through `as_declared`."""
    nodes = walk([definition])
    optional = _optional_names(nodes)
    tested = [operand for node in nodes for operand in _tested(node)]
    for node in [each for each in tested if _may_be_a_size(each, optional)] + _noted(nodes):
        if not isinstance(node, ast.Constant):
            setattr(node, _MARK, True)


def _spread(nodes: list[Any]) -> list[Any]:
    """The nodes, and the items of those that are tuples, lists and dicts."""
    found = list(nodes)
    for node in found:
        if isinstance(node, ast.Tuple | ast.List):
            found += node.elts
        elif isinstance(node, ast.Dict):
            found += node.values
    return [node for node in found if not isinstance(node, ast.Starred)]


def _has_none(nodes: list[Any]) -> bool:
    return any(isinstance(node, ast.Constant) and node.value is None for node in _spread(nodes))


def _tested(node: ast.AST) -> list[Any]:
    """The children that `node` compares with None, or asks for the class of."""
    match node:
        case ast.Call(ast.Name("isinstance" | "type"), [first, *_]):
            return _spread([first])
        case ast.Compare(left, _, others) if _has_none([left, *others]):
            return _spread([left, *others])
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), args) if name.startswith("assert"):
            return _spread(args) if "None" in name or _has_none(args) else []
    return []


def _may_be_a_size(node: ast.AST, optional: set[str]) -> bool:
    """False for what Python code sets to None for reasons of its own, as in `limit=None`."""
    match node:
        case ast.Name(name):
            return name not in optional
        case ast.Attribute(_, name):
            return name == "shape"
        case ast.Call(ast.Name(name)):
            return name in ("list", "tuple")
        case ast.IfExp(_, first, second):
            return _may_be_a_size(first, optional) and _may_be_a_size(second, optional)
    return not isinstance(node, ast.Call | ast.Constant)


def _optional_names(nodes: list[ast.AST]) -> set[str]:
    """Parameters, names that may be set to None, and names that only calls or attributes set."""
    optional = {node.arg for node in nodes if isinstance(node, ast.arg)}
    opaque, plain = set[str](), set[str]()
    for node in nodes:
        if isinstance(node, ast.Assign):
            names = {n.id for n in _spread(node.targets) if isinstance(n, ast.Name)}
            if _has_none([node.value]):
                optional |= names
            (plain if _may_be_a_size(node.value, set()) else opaque).update(names)
    return optional | (opaque - plain)


def _noted(nodes: list[ast.AST]) -> list[Any]:
    """What is stored in a variable or a container from outside that the function never reads."""
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}
    own |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    body = getattr(nodes[0], "body", [])
    for node in walk_scope(body if isinstance(body, list) else []):
        if isinstance(node, ast.Global | ast.Nonlocal):
            own.difference_update(node.names)
    stores = [(_root(place), values) for node in nodes for place, values in _stores(node)]
    uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
    uses.subtract(name for name, _ in stores if name)
    notes = [values for name, values in stores if name and name not in own and not uses[name]]
    return _spread([value for values in notes for value in values])


def _stores(node: ast.AST) -> Iterator[tuple[ast.AST, list[Any]]]:
    match node:
        case ast.Call(ast.Attribute(container, "append" | "extend"), [value]):
            yield container, [value]  # np.append, which computes, takes two
        case ast.Expr(ast.Call(ast.Attribute(container, name), args, keywords)) if name in _STORING:
            yield container, [*args, *(keyword.value for keyword in keywords)]
        case ast.Call(ast.Name("len"), [container]):  # which reads no item
            yield container, []
        case ast.AugAssign(target, ast.Add(), ast.List() as value):
            yield target, [value]
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            yield from ((target, [value]) for target, value in zip(targets, values, strict=True))
        case ast.Assign([ast.Tuple(targets)], value) if len(set(map(_root, targets))) == 1:
            yield from ((target, [value]) for target in targets)
        case ast.Assign([target], value):
            yield target, [value]


def _root(node: ast.AST) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
