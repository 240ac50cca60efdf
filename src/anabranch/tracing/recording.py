"""The wrapper round every public op.

Inside `with graph:` a call becomes a node of that dataflow graph. Otherwise it runs, and a
mistake in it is reported with the user's line.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, Protocol, TypeVar

from anabranch.ir.primitive import locate
from anabranch.tracing.scopes import PACKAGE_FOLDER, context, current_origin, is_tracing, scope_for
from anabranch.tracing.tensor import is_symbolic_tensor

P = ParamSpec("P")
R = TypeVar("R")

_CALLS_USER_CODE: set[object] = set()


class Recorder(Protocol):
    def record(
        self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any: ...


class NeedsRecorder(TypeError):
    """A tensor of a graph has reached an op outside `with graph:`. The op joins that graph."""

    def __init__(self, message: str, recorder: Recorder) -> None:
        super().__init__(message)
        self.recorder = recorder


class _Recording(threading.local):
    recorder: Recorder | None = None


recording = _Recording()


@contextmanager
def unrecorded() -> Iterator[None]:
    """Lets the ops inside run or trace as they do outside `with graph:`."""
    outer, recording.recorder = recording.recorder, None
    try:
        yield
    finally:
        recording.recorder = outer


def recordable(fn: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(fn)
    def op(*args: P.args, **kwargs: P.kwargs) -> R:
        if recording.recorder is not None:
            return recording.recorder.record(op, args, kwargs)
        try:
            if context.scope is None and (symbolic := list(filter(is_symbolic_tensor, args))):
                with scope_for(symbolic):  # a Builder's: the loops in `fn` must not run at once
                    return fn(*args, **kwargs)
            return fn(*args, **kwargs)
        except NeedsRecorder as need:
            if is_tracing():
                raise
            return need.recorder.record(op, args, kwargs)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            name_the_line(error)
            raise

    return op


def calls_user_code(fn: Callable[P, R]) -> Callable[P, R]:
    """Marks a function whose errors are the user's, even those of a builtin, which has no frame."""
    _CALLS_USER_CODE.add(fn.__code__)
    return fn


def name_the_line(error: Exception) -> None:
    """Adds the user's line to an error of ours. Those from the user's own code stay as they are."""
    trace = error.__traceback__
    while trace is not None:
        if trace.tb_frame.f_code in _CALLS_USER_CODE:
            return
        if trace.tb_next is None:
            break
        trace = trace.tb_next
    is_ours = trace is not None and trace.tb_frame.f_code.co_filename.startswith(PACKAGE_FOLDER)
    if is_ours and len(error.args) == 1 and "\n  at " not in str(error.args[0]):
        error.args = (locate(str(error.args[0]), current_origin()),)
