"""Questions about Python syntax trees, and short ways to build them."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

# The names that rewritten code adds.
PREFIX = "_ab_"
RUNTIME = "_ab_runtime"
FRAME = "_ab_frame"
BLOCK = "_ab_block"

N = TypeVar("N", bound=ast.AST)
_LEAF_FIELDS = {"ctx", "lineno", "col_offset", "end_lineno", "end_col_offset", "id", "attr"}
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def children(node: ast.AST) -> list[ast.AST]:
    """Several times as quick as `ast.iter_child_nodes`, which shows in the time to compile."""
    found = []
    for name, value in vars(node).items():
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif name not in _LEAF_FIELDS and isinstance(value, ast.AST):
            found.append(value)
    return found


def walk(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    """Every node, each before those inside it."""
    found = list(nodes)
    for node in found:
        found += children(node)
    return found


def fill_positions(root: ast.AST) -> None:
    """Gives each new node the position of the one around it."""
    pending = [(root, root)]
    for node, outer in pending:
        if "lineno" in node._attributes:
            outer = node if "lineno" in vars(node) else at(node, outer)
        pending += [(child, outer) for child in children(node)]


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that run in one function: not those in the bodies of what it defines."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, SCOPES):
            pending += children(node)


def stored_names(nodes: Iterable[ast.AST]) -> set[str]:
    names: set[str | None] = set()
    for node in walk_scope(nodes):
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.MatchMapping():
                names.add(node.rest)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
                names.add(node.name)
    return {name for name in names if name}


def read_names(nodes: Iterable[ast.AST]) -> list[str]:
    """Each read of a name, in nested functions too."""
    names = []
    for node in walk(nodes):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.append(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.append(node.target.id)
    return names


def parameter_names(arguments: ast.arguments) -> list[str]:
    named = [*arguments.posonlyargs, *arguments.args, arguments.vararg]
    return [arg.arg for arg in (*named, *arguments.kwonlyargs, arguments.kwarg) if arg]


def jumps(statements: Sequence[ast.AST]) -> set[type]:
    """The kinds of `return`, `break` and `continue` that leave these statements."""
    found: set[type] = set()
    for node in statements:
        if isinstance(node, ast.Return | ast.Break | ast.Continue):
            found.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            found |= (jumps(node.body) & {ast.Return}) | jumps(node.orelse)
        elif not isinstance(node, (*SCOPES, ast.expr)):
            found |= jumps(children(node))
    return found


def always_jumps(statements: Sequence[ast.stmt]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return always_jumps(last.body) and always_jumps(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def at(node: N, where: ast.AST) -> N:
    return ast.copy_location(node, where)


def runtime(name: str) -> ast.expr:
    return ast.Attribute(load(RUNTIME), name, ast.Load())


def call(name: str, where: Any, *args: ast.expr) -> ast.Call:
    """A call of the runtime. It stands on the first line of `where`, which errors will name."""
    node = at(ast.Call(runtime(name), list(args), []), where)
    if where.end_lineno != where.lineno:
        node.end_lineno, node.end_col_offset = where.lineno, where.col_offset + 1
    return node


def _arguments(names: Sequence[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(_arguments([]), value)


def tuple_of(items: Iterable[ast.expr]) -> ast.Tuple:
    return ast.Tuple(list(items), ast.Load())


def define(name: str, params: Sequence[str], body: list[ast.stmt], where: ast.AST) -> ast.stmt:
    node: Any = ast.parse("def f(): pass").body[0]  # its fields differ between Python versions
    node.name, node.args, node.body = name, _arguments(params), body
    return at(node, where)
