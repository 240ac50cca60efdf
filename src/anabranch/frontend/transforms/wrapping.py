"""What every transform does with the function that it is given, and with the one it returns."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from anabranch.frontend.function import Function


def expect_function(fn: Any, transform: str) -> None:
    if not callable(fn):
        raise TypeError(f"ab.{transform} needs a function, found {type(fn).__name__}")


def name_of(fn: Any) -> str:
    return getattr(fn, "__name__", None) or getattr(fn, "name", type(fn).__name__)


def _owner(fn: Any) -> Any:
    """The Function behind a bound method."""
    return getattr(fn, "_function", fn)


def engine_of(fn: Any) -> str:
    return getattr(_owner(fn), "_engine", "native")


def static_names(fn: Any) -> tuple[str, ...]:
    owner = _owner(fn)
    return tuple(sorted(owner._static)) if isinstance(owner, Function) else ()


def compile_like(
    fn: Callable[..., Any],
    transformed: Callable[..., Any],
    transform: str,
    kind: type[Function] = Function,
) -> Function:
    """`transformed` as a Function with the parameters, static arguments and engine of `fn`."""
    transformed.__name__ = transformed.__qualname__ = f"{transform}_{name_of(fn)}"
    transformed.__doc__ = f"ab.{transform} of {name_of(fn)}."
    with contextlib.suppress(ValueError):  # some built-in functions declare no parameters
        transformed.__signature__ = inspect.signature(fn)  # type: ignore[attr-defined]
    return kind(transformed, None, static_names(fn), engine_of(fn))
