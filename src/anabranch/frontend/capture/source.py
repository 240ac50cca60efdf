"""Finds the syntax tree of a function, and turns a rewritten one back into code."""

from __future__ import annotations
import __future__

import ast
import dis
import functools
import itertools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from anabranch.frontend.capture.syntax import BLOCK, RUNTIME, copy_of, define

Definition = ast.FunctionDef | ast.Lambda
_OPERATORS = {dis.opmap["BINARY_OP"], dis.opmap["COMPARE_OP"]}


def find_definition(code: CodeType, module_globals: dict[str, Any]) -> Definition | None:
    """A fresh copy of what `code` was compiled from; None if that text is gone or has changed."""
    text = "".join(linecache.getlines(code.co_filename, module_globals))
    for candidate in _definitions(text).get((code.co_name, code.co_firstlineno), ()):
        try:
            recompiled = compile_like(code, candidate)
        except SyntaxError:
            continue
        if _is_instrumented(code) or _fingerprint(recompiled) == _fingerprint(code):
            return copy_of(candidate)
    return None


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except SyntaxError:
        return {}
    found: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0] if node.decorator_list else node
            found.setdefault((node.name, first.lineno), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _is_instrumented(code: CodeType) -> bool:
    """pytest compiles `assert` in its own way, so such code cannot be compared with its text."""
    return any(name.startswith("@py") for each in _nested(code) for name in each.co_names)


def _fingerprint(code: CodeType) -> list[Any]:
    """Enough to tell an edited function, or another lambda on the same line.

    The bytecode itself depends on the text around a function, such as which names are imports.
    """
    parts: list[Any] = []
    for each in _nested(code):
        pairs = zip(each.co_code[::2], each.co_code[1::2], strict=True)
        constants = [c for c in each.co_consts if isinstance(c, int | float)]
        parts += [each.co_names, each.co_varnames, repr(constants)]
        parts += [pair for pair in pairs if pair[0] in _OPERATORS]
    if code.co_name == "<lambda>":
        parts.append({position for position in code.co_positions() if position[3]})
    return parts


def _enclosing_class(code: CodeType) -> str | None:
    parts = code.co_qualname.split(".")
    for name, following in reversed(list(itertools.pairwise(parts))):
        if name.isidentifier() and following != "<locals>":
            return name
    return None


def compile_like(original: CodeType, definition: Definition) -> CodeType:
    """Compiles `definition` where it sees the free variables and private names of `original`."""
    statement: ast.stmt
    body: list[ast.stmt] = []
    if isinstance(definition, ast.Lambda):
        statement = ast.copy_location(ast.Expr(definition), definition)
    else:
        statement = definition
        if definition.name not in original.co_freevars:
            body.append(ast.copy_location(ast.Global([definition.name]), definition))
    outer = define(BLOCK, [*original.co_freevars, RUNTIME], [*body, statement], definition)
    owner = _enclosing_class(original)
    if owner:
        holder: Any = ast.parse(f"class {owner}: pass").body[0]
        holder.body, outer = [outer], holder
    module = ast.fix_missing_locations(ast.Module([outer], []))
    flags = original.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        code = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    while code.co_name != BLOCK:
        code = _last_code(code)
    code = _last_code(code)
    return _last_code(code) if code.co_name.startswith("<generic parameters") else code


def _last_code(code: CodeType) -> CodeType:
    """A function's own code comes after that of its decorators and defaults."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]


def with_own_names(code: CodeType, name: str, qualname: str) -> CodeType:
    """Names each generated block after the function that it is part of, for tracebacks."""

    def rename(inner: CodeType) -> CodeType:
        if inner.co_name.startswith(BLOCK):
            return with_own_names(inner, name, qualname)
        return with_own_names(inner, inner.co_name, f"{qualname}.<locals>.{inner.co_name}")

    constants = tuple(rename(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_name=name, co_qualname=qualname, co_consts=constants)
