"""Finds the syntax tree of a function, and turns a rewritten one back into code."""

from __future__ import annotations
import __future__

import ast
import dis
import itertools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from anabranch.capture.syntax import BLOCK, RUNTIME, at

Definition = ast.FunctionDef | ast.Lambda
_OPERATORS = {dis.opmap["BINARY_OP"], dis.opmap["COMPARE_OP"]}


def find_definition(code: CodeType, module_globals: dict[str, Any]) -> Definition | None:
    """The tree that `code` was compiled from; None if that text is gone or has changed."""
    lines = linecache.getlines(code.co_filename, module_globals)
    # Parsing only its own lines is much quicker, but a lambda may be part of a larger statement.
    for text in _own_lines(code, lines), "".join(lines):
        try:
            with warnings.catch_warnings(action="ignore"):
                module = ast.parse(text)
            for candidate in _definitions(module, code):
                if _is_instrumented(code) or _is_compiled_from(code, candidate):
                    return candidate
        except SyntaxError:
            continue
    return None


def _own_lines(code: CodeType, lines: list[str]) -> str:
    """The lines of a function, after as many empty ones as keep their numbers."""
    first = code.co_firstlineno
    end = max(position[1] or first for position in code.co_positions())
    if end > len(lines):
        return ""
    depth = _indentation(lines[first - 1])
    while end < len(lines) and (not lines[end].strip() or _indentation(lines[end]) > depth):
        end += 1
    return (
        "\n" * (first - 1 - bool(depth)) + "if 1:\n" * bool(depth) + "".join(lines[first - 1 : end])
    )


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def _definitions(module: ast.Module, code: CodeType) -> Iterator[Definition]:
    line, pending = code.co_firstlineno, list[Any](module.body)
    while pending:
        node = pending.pop()
        first = getattr((getattr(node, "decorator_list", None) or [node])[0], "lineno", line)
        if first <= line <= getattr(node, "end_lineno", line):
            is_named_so = getattr(node, "name", "<lambda>") == code.co_name
            if isinstance(node, Definition) and first == line and is_named_so:
                yield node
            pending += ast.iter_child_nodes(node)


def _is_compiled_from(code: CodeType, definition: Definition) -> bool:
    return _fingerprint(compile_like(code, definition)) == _fingerprint(code)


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
    is_lambda = isinstance(definition, ast.Lambda)
    # Its own name means what it did: a global, unless it is one of the free variables.
    is_global = not is_lambda and original.co_name not in original.co_freevars
    first = f"global {original.co_name}" if is_global else "pass"
    text = f"def {BLOCK}({', '.join([*original.co_freevars, RUNTIME])}): {first}"
    owner = _enclosing_class(original)
    module: Any = ast.parse(f"class {owner}:\n {text}" if owner else text)
    outer = module.body[0].body[0] if owner else module.body[0]
    outer.body.append(at(ast.Expr(definition), definition) if is_lambda else definition)  # type: ignore[arg-type]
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
