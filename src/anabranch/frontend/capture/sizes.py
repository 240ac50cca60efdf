"""Gives code that computes with a shape the sizes themselves, where they would be None.

Otherwise `x.shape[0] == 0` would be quietly false, and `y[x.shape[0]:]` all of `y`. Each `x.shape`
becomes an `OpenShape`, which compares rightly as a whole. Its entries cannot, as None is None, so
the text decides: an entry is a size if it is an operand, an index, a slice's bound, a test, a
returned or printed value or an argument of a call whose result is used, directly or through a
name. Code that asks whether a size is None, or only stores it, keeps seeing None.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from anabranch.frontend.capture.syntax import walk
from anabranch.ops.open_shapes import open_shape
from anabranch.ops.shapes import sizes
from anabranch.ops.tensor import Tensor
from anabranch.ops.tracing import is_tracing
from anabranch.ops.variables import Variable

_MARK = "has_entries_computed_with"
_ITERATING = ("enumerate", "reversed", "zip")
_REDUCING = ("all", "any", "max", "min", "prod", "sum")


def shape_of(x: Any) -> Any:
    """What `x.shape` stands for."""
    is_open = type(x) in (Tensor, Variable) and None in x.shape and is_tracing()
    return open_shape(sizes(x)) if is_open else x.shape


def is_shape(node: ast.AST) -> bool:
    is_read = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
    return is_read and node.attr == "shape"  # type: ignore[attr-defined]


def is_marked(node: ast.AST) -> bool:
    return hasattr(node, _MARK)


def mark_shapes(definition: ast.AST) -> bool:
    """Marks whatever may be a shape whose entries are computed with. False if there is no shape."""
    nodes = walk([definition])
    unused = {
        node.value for node in nodes if isinstance(node, ast.Expr) and not _prints(node.value)
    }
    numbers = _spread(
        [operand for node in nodes if node not in unused for operand in _numbers(node)]
    )
    sequences = _sequences(numbers) + [each for node in nodes for each in _reduced(node)]
    inspected = [operand for node in nodes for operand in _inspected(node)]
    computed = _names([*numbers, *sequences]) - _names(inspected)
    for node in nodes:
        for target, value in _assignments(node):
            if computed.isdisjoint(_names(_spread([target]))):
                continue
            if isinstance(node, ast.For | ast.comprehension):
                sequences += _iterated(value)
            elif isinstance(target, ast.Name):
                sequences += _sequences(_spread([value]))
            else:
                sequences.append(value)
    for sequence in sequences:
        setattr(sequence, _MARK, True)
    return bool(sequences) or any(map(is_shape, nodes))


def _prints(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return name in ("print", "check")
    return False


def _sequences(numbers: list[Any]) -> list[ast.AST]:
    """What these expressions take entries from."""
    found: list[ast.AST] = []
    for node in numbers:
        match node:
            case ast.Subscript(value, index) if not isinstance(index, ast.Slice):
                found.append(value)
            case ast.Starred(value):
                found.append(value)
            case ast.Call(ast.Name("list"), [value]):
                found.append(value)
    return found


def _reduced(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), [value]) if name in _REDUCING:
            return _iterated(value)
    return []


def _iterated(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) in _ITERATING:
        return [part for arg in node.args for part in _iterated(arg)]
    return [] if isinstance(node, ast.Starred) else [node]


def _spread(nodes: list[Any]) -> list[Any]:
    """The nodes, with the items of tuples, lists and dicts, and the choices of `a if c else b`."""
    found = list(nodes)
    for node in found:
        if isinstance(node, ast.Tuple | ast.List):
            found += node.elts
        elif isinstance(node, ast.Dict):
            found += node.values
        elif isinstance(node, ast.IfExp):
            found += [node.body, node.orelse]
    return found


def _names(nodes: list[Any]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _numbers(node: ast.AST) -> list[Any]:
    """The children that `node` treats as numbers."""
    match node:
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            return [left, right]
        case ast.UnaryOp(_, only) | ast.If(only) | ast.IfExp(only) | ast.While(only):
            return [only]
        case ast.Assert(only) | ast.Match(only) | ast.Return(only) | ast.Lambda(_, only):
            return [only]
        case ast.Subscript(_, only) | ast.FormattedValue(only):
            return [only]
        case ast.BoolOp(_, values):
            return values
        case ast.Compare(left, _, others) if not _inspected(node):
            return [left, *others]
        case ast.Slice(lower, upper, step):
            return [lower, upper, step]
        case ast.Call(_, args, keywords) if not _inspected(node):
            return [*args, *(keyword.value for keyword in keywords)]
    return []


def _inspected(node: ast.AST) -> list[Any]:
    """The children that `node` compares with None, or asks for the class of."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("isinstance", "type"):
        return node.args
    if not isinstance(node, ast.Compare):
        return []
    operands = _spread([node.left, *node.comparators])
    has_none = any(isinstance(n, ast.Constant) and n.value is None for n in operands)
    return operands if has_none else []


def _assignments(node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    if isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value is not None:
        yield node.target, node.value
    elif isinstance(node, ast.For | ast.comprehension):
        yield node.target, node.iter
    elif isinstance(node, ast.Assign):
        for target in node.targets:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(target.elts, node.value.elts, strict=False)
            else:
                yield target, node.value
