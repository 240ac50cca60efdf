"""Entering a user's function under a trace, and making the errors that leave it readable."""

from __future__ import annotations

import inspect
import os
import traceback
from types import TracebackType
from typing import Any

import numpy as np

from anabranch.capture import text
from anabranch.capture.activity import EndlessRecursion, Refusal, activity, is_symbolic
from anabranch.capture.aliases import check_copies
from anabranch.capture.calls import Function, callee, lacks_source
from anabranch.capture.exceptions import Unreachable, needed_a_value
from anabranch.capture.state import ABSENT, Snapshot, is_library
from anabranch.capture.syntax import RUNTIME
from anabranch.ir.primitive import locate
from anabranch.support import tree
from anabranch.tracing.scopes import PACKAGE_FOLDER
from anabranch.tracing.tensor import Tensor

_NO_SOURCE = (
    " The source of {} is not available (it came from exec or a prompt, or its file has changed),"
    " so its `if` and `while` cannot be compiled. Put it in a file, or use those explicit forms."
)
_CALLED_BY_OTHERS = (
    " Python or a library called {}, as an operator or a callback, so its `if` and"
    " `while` are not compiled. Move them into a function under @ab.function, and call that."
)


def capture(fn: Function) -> Function:
    """What to call under a trace in place of `fn`, so that its Python control flow compiles."""

    def captured(*args: Any, **kwargs: Any) -> Any:
        is_outermost = not activity.calls
        before = Snapshot(None, [fn, *args[:1]]) if is_outermost else None
        activity.calls += 1
        try:
            result = callee(fn)(*args, **kwargs)
            if before:
                check_copies()
                _check_what_outlasts(before, fn, args, result)
            return result
        except Unreachable as signal:
            if signal.scope.parent:
                raise
            return None  # every run raises, so nothing will look at it
        except Exception as error:
            if isinstance(error, TypeError | ValueError):
                _explain(error)
            if is_outermost:
                shorten_traceback(error)
            raise
        finally:
            activity.calls -= 1
            if is_outermost:
                activity.fields.clear()
                activity.copies.clear()

    return captured


def _check_what_outlasts(before: Snapshot, fn: Any, args: tuple[Any, ...], result: Any) -> None:
    """State that a function keeps in Python would be updated by its first call only."""
    code = getattr(inspect.unwrap(fn), "__code__", None)
    origin = code and f"{code.co_filename}:{code.co_firstlineno}"
    if any(map(text.has_markers, result if isinstance(result, tuple) else [result])):
        raise Refusal("a string made from a tensor can be printed or raised, not returned.", origin)
    # Containers among the arguments are the trace's own copies, but an instance is the caller's.
    copied = Snapshot(None, [arg for arg in args[:1] if tree.flatten(arg)[1].children])
    class_attributes = {p.key: v for p, v in before.values.items() if isinstance(p.holder, type)}
    for place, value in before.changes(lenient=True).items():
        old = before.values[place]
        old = class_attributes.get(place.key) if old is ABSENT else old
        is_state = isinstance(old, int | float | np.ndarray | np.generic | Tensor)
        if is_state and is_symbolic(value) and not copied.has_seen(place.holder):
            before.restore()
            raise Refusal(
                f"`{place.label}` outlasts the call, and compiled code cannot update it. Make it an"
                " ab.Variable and use `assign`, or return the new value.",
                origin,
            )


def _explain(error: Exception) -> None:
    """Adds the user's line to an error of ours, and says if that line could not be rewritten."""
    steps = list(traceback.walk_tb(error.__traceback__))
    is_ours = steps[-1][0].f_code.co_filename.startswith(PACKAGE_FOLDER)
    if not is_ours or len(error.args) != 1 or "\n  at " in str(error.args[0]):
        return
    own = [step for step in steps if not is_library(step[0].f_globals.get("__name__"))]
    if own:
        code, line = own[-1][0].f_code, own[-1][1]
        message = str(error)
        if needed_a_value(error) and (lacks := lacks_source(code)) is not None:
            message += _NO_SOURCE.format(code.co_name) * lacks
        elif needed_a_value(error) and RUNTIME not in code.co_freevars:
            message += _CALLED_BY_OTHERS.format(code.co_name)
        error.args = (locate(message, f"{code.co_filename}:{line}"),)


def shorten_traceback(error: Exception) -> None:
    """Leaves out our frames between the user's lines, and the rounds of an endless recursion.

    Those after the last go too if the message names the line, unless ANABRANCH_VERIFY is set.
    """
    kept: list[TracebackType] = []
    ours: list[TracebackType] = []
    step = error.__traceback__
    while step is not None:
        if step.tb_frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            ours.append(step)
        else:
            kept, ours = [*kept, step], []
        step = step.tb_next
    if isinstance(error, EndlessRecursion):
        kept = list({(each.tb_frame.f_code, each.tb_lineno): each for each in kept}.values())
    error.__traceback__ = None
    is_explained = "\n  at " in str(error) and not os.environ.get("ANABRANCH_VERIFY")
    for step in reversed(kept if is_explained or isinstance(error, Refusal) else kept + ours):
        step.tb_next, error.__traceback__ = error.__traceback__, step
