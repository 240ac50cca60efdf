"""Tells from a function's text where `x += v` may stand for `x = x + v`.

NumPy changes the array in place, so that every other name for it sees the change. A tensor never
changes, and only `x` gets the new value.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence
from typing import Any

from anabranch.capture.syntax import SCOPES, stored_names, walk, walk_scope


def unshared_names(body: Sequence[ast.stmt]) -> set[str]:
    """Names that only ever get newly made values, and never hand theirs to another name."""
    made: set[str] = set()
    shared: set[str] = set()
    for node in walk_scope(body):
        if isinstance(node, ast.Assign):
            targets = stored_names(node.targets)
            is_new = isinstance(node.value, ast.Call | ast.BinOp) and len(node.targets) == 1
            (made if is_new else shared).update(targets)
            parts = [node.value, *getattr(node.value, "elts", getattr(node.value, "values", ()))]
            shared.update(part.id for part in map(_viewed, parts) if isinstance(part, ast.Name))
        elif isinstance(node, ast.For):
            shared |= stored_names([node.target])
    return made - shared


def _viewed(node: Any) -> ast.AST:
    """The `x` of `x[a:b]` or `x.T`, whose elements those share."""
    while True:
        is_sliced = isinstance(node, ast.Subscript) and ast.Slice in map(type, walk([node.slice]))
        if not is_sliced and getattr(node, "attr", None) != "T":
            return node
        node = node.value


def unread_updates(body: Sequence[ast.stmt], names: set[str]) -> set[ast.AST]:
    """The updates of `names` that the function never reads: they are meant for another name."""
    nodes = list(walk_scope(body))
    updates = [n for n in nodes if isinstance(n, ast.AugAssign) and _name(n.target) in names]
    if not updates:
        return set()
    own = {each for n in updates for each in walk([n.value]) if _name(each) == _name(n.target)}
    read_until: dict[str | None, int] = {}  # the last line whose update of a name may be read

    def note(found: list[ast.AST], line: int | None = None) -> None:
        for read in found:
            if isinstance(read, ast.Name) and isinstance(read.ctx, ast.Load) and read not in own:
                read_until[read.id] = max(read_until.get(read.id, 0), line or read.lineno)

    note(nodes)
    for node in nodes:
        if isinstance(node, SCOPES):  # it may be called at any time
            note(walk([node]), sys.maxsize)
        elif isinstance(node, ast.While):  # the next trip follows the whole body
            note(walk([node]), node.end_lineno)
        elif isinstance(node, ast.For):
            targets = stored_names([node.target])
            note([each for each in walk(node.body) if _name(each) not in targets], node.end_lineno)
    return {node for node in updates if read_until.get(_name(node.target), 0) < node.lineno}


def _name(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else None
