"""Gives code that computes with `x.shape[i]` the size itself, where that would be None.

Otherwise `x.shape[0] == 0` would be quietly false, and `y[x.shape[0]:]` all of `y`. A read counts
if it is an operand, an index, a slice's bound, a test or an argument of a call whose result is
used, directly or through a name that it is assigned to. Code that asks whether a size is None, or
only stores or prints it, keeps seeing None.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from anabranch.frontend.capture.syntax import walk
from anabranch.ops import arrays as xp
from anabranch.ops.tensor import Tensor

_MARK = "is_computed_with"


def shape_of(x: Any) -> Any:
    """What a marked `x.shape` stands for."""
    return xp.shape(x) if type(x) is Tensor and None in x.shape else x.shape


def is_marked(node: ast.Attribute) -> bool:
    return hasattr(node, _MARK)


def mark_shapes(definition: ast.AST) -> bool:
    """Marks each `x.shape` whose entries are computed with. False if there is none."""
    nodes = list(walk([definition]))
    if not any(map(_is_shape, nodes)):
        return False
    unused = {node.value for node in nodes if isinstance(node, ast.Expr)}
    numbers = [operand for node in nodes if node not in unused for operand in _numbers(node)]
    computed = _names(numbers)
    inspected = _names([operand for node in nodes for operand in _inspected(node)])
    shapes = [_indexed(operand) for operand in numbers]
    for target, value in (pair for node in nodes for pair in _assignments(node)):
        is_unpacked = isinstance(target, ast.Tuple | ast.List)
        names = _names(getattr(target, "elts", [target]))
        if names & computed and not names & inspected:
            shapes.append(value if is_unpacked and _is_shape(value) else _indexed(value))
    for shape in filter(None, shapes):
        setattr(shape, _MARK, True)
    return any(shapes)


def _is_shape(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "shape"


def _indexed(node: ast.AST) -> ast.AST | None:
    """The `x.shape` of `x.shape[i]`."""
    is_entry = isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice)
    return node.value if is_entry and _is_shape(node.value) else None  # type: ignore[attr-defined]


def _names(nodes: list[Any]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _numbers(node: ast.AST) -> list[Any]:
    """The children that `node` treats as numbers."""
    match node:
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            return [left, right]
        case ast.UnaryOp(_, only) | ast.If(only) | ast.IfExp(only) | ast.While(only):
            return [only]
        case ast.BoolOp(ast.And(), values):
            return values
        case ast.Compare(left, _, others) if not _inspected(node):
            return [left, *others]
        case ast.Slice(lower, upper, step):
            return [lower, upper, step]
        case ast.Subscript(_, index):
            return getattr(index, "elts", [index])
        case ast.Call(_, args, keywords) if not _inspected(node):
            return [*args, *(keyword.value for keyword in keywords)]
    return []


def _inspected(node: ast.AST) -> list[Any]:
    """The children that `node` compares with None, or asks for the class of."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("isinstance", "type"):
        return node.args
    if not isinstance(node, ast.Compare):
        return []
    operands = [node.left, *node.comparators]
    has_none = any(isinstance(n, ast.Constant) and n.value is None for n in operands)
    return operands if has_none else []


def _assignments(node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    if isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value is not None:
        yield node.target, node.value
    elif isinstance(node, ast.Assign):
        for target in node.targets:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(target.elts, node.value.elts, strict=False)
            else:
                yield target, node.value
