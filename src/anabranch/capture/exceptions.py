"""`raise` and `try`.

A `raise` in a branch that is being traced unwinds as usual up to that branch, which turns it into
a check that fails when control gets there. Compiled code cannot catch, so a `try` around anything
that might fail at run time in a way that it would catch is refused.
"""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from anabranch.arrays.effects import check_as
from anabranch.capture.activity import Refusal
from anabranch.capture.text import shown, template_of
from anabranch.ir.graph import Node, Region
from anabranch.ir.primitive import Primitive, has_unknown_sizes
from anabranch.ir.types import FLOAT64, TensorType, is_integer
from anabranch.primitives import elementwise
from anabranch.support.errors import ExecutionError, UnsupportedError, execution_error
from anabranch.tracing.scopes import Scope, context, current_origin, located
from anabranch.tracing.tensor import Tensor

_MARK = "_anabranch_raised_in"
_MISSED: dict[Primitive, type[BaseException]] = {
    elementwise.divide: ZeroDivisionError,
    elementwise.floor_divide: ZeroDivisionError,
    elementwise.remainder: ZeroDivisionError,
    elementwise.exp: OverflowError,
}


class Unreachable(BaseException):
    """Every path through a staged branch raises, so nothing after it runs."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope


def raised(error: Any) -> Any:
    """Marks the exception of a `raise` statement, to tell it from a mistake made in tracing."""
    if isinstance(error, type) and issubclass(error, BaseException):
        error = error()
    if isinstance(error, BaseException) and context.scope is not None and context.scope.parent:
        vars(error)[_MARK] = context.scope, current_origin()
    return error


def stage_raise(error: BaseException) -> bool:
    """Makes the current branch fail at run time, if that is what `error` means."""
    if isinstance(error, Unreachable):
        return error.scope is context.scope
    scope, origin = vars(error).get(_MARK, (None, ""))
    if scope is not context.scope:
        return False
    del vars(error)[_MARK]
    error.args = tuple(map(shown, error.args))
    template, values = template_of(str(error) or f"{type(error).__name__} was raised")
    with located(origin):
        check_as(type(error), False, template if values else template.format(), *values)
    return True


def needed_a_value(error: BaseException) -> bool:
    """Whether `error` says that Python asked for the value of a symbolic tensor."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if frames and frames[-1].f_code is Tensor._concrete.__code__:
        return True
    return error.__cause__ is not None and needed_a_value(error.__cause__)


def _is_ours(error: BaseException) -> bool:
    """Whether Python would not have raised it, or not always, so that no handler may see it."""
    if isinstance(error, UnsupportedError | Unreachable) or needed_a_value(error):
        return True
    frames = traceback.walk_tb(error.__traceback__)
    return any(
        frame.f_globals.get("__name__") == "anabranch.tracing.staging" for frame, _ in frames
    )


def uncatchable() -> Any:
    """The class for the handler that is put first in each `try`, and raises again."""
    error = sys.exception()
    return BaseException if error and _is_ours(error) else ()


def _failures(node: Node) -> Iterator[type[BaseException]]:
    if "fault" in node.attrs:
        yield execution_error(node.attrs["fault"].also)
    elif not node.regions and node.may_fail:
        if has_unknown_sizes(node) or node.primitive is elementwise.power:
            yield execution_error(ValueError)
        if not node.primitive.elementwise:
            yield execution_error(IndexError)
        elif is_integer(node.outputs[0].tensor_type.dtype):
            yield execution_error(ZeroDivisionError)


def _missed(node: Node) -> type[BaseException] | None:
    """What Python's floats may raise here, where compiled code goes on with an infinity or NaN."""
    type_ = node.outputs[0].type if node.primitive in _MISSED else None
    is_number = type_ == TensorType(FLOAT64, ()) and node.inputs[-1].constant is None
    return _MISSED[node.primitive] if is_number else None


class Catching:
    """Encloses the body of a `try`. `classes` gives what its handlers name."""

    def __init__(self, classes: Callable[[], Sequence[Any]]) -> None:
        self.classes = classes

    def named(self) -> list[Any]:
        groups = [each if isinstance(each, tuple) else [each] for each in self.classes()]
        return [kind for group in groups for kind in group]

    def __enter__(self) -> None:
        self.scope = context.scope
        self.start = len(self.scope.nodes) if self.scope else 0

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> Any:
        if self.scope is None or isinstance(error, UnsupportedError):
            return
        for node in Region((), self.scope.nodes[self.start :], ()).walk():
            if (missed := _missed(node)) and {missed, ArithmeticError} & {*self.named()}:
                raise Refusal(
                    f"compiled code gives an infinity or NaN at {node.origin}, and never raises"
                    f" the {missed.__name__} that this would catch. Test for the case with `if`."
                )
            for failure in _failures(node):
                if issubclass(failure, tuple(self.classes())):
                    name = "error" if failure is ExecutionError else failure.__name__
                    raise Refusal(
                        f"compiled code cannot catch the {name} that {node.origin} may raise when"
                        " it runs. Test for the case with `if`, or catch it around the call of"
                        " the compiled function."
                    )


class Suppressing(Catching):
    """`contextlib.suppress`, under the same rules."""

    def __init__(self, *classes: type[BaseException]) -> None:
        super().__init__(lambda: classes)
        self.suppress = contextlib.suppress(*classes)

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> Any:
        super().__exit__(kind, error, trace)
        return error and not _is_ours(error) and self.suppress.__exit__(kind, error, trace)
