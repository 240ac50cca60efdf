"""Checks and prints. Their details are computed only when they are shown."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from anabranch.backends.llvm.emit.emitter import I64, Val
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.regions import rule
from anabranch.backends.llvm.runtime import reporting
from anabranch.backends.llvm.runtime.reports import Raise
from anabranch.ir.graph import Node, Value
from anabranch.primitives import effects


def _report(frame: Frame, values: Sequence[Value], receive: Callable[..., Any]) -> Val:
    """Emits a call of `receive` with the values as arrays, leaving `frame` as it is."""
    f, inner = frame.f, Frame(frame.code)
    arrays = [inner.copy(frame.expression(value)) for value in values]
    inner.flush()
    fields = [field for array in arrays for field in (array.base, *array.shape)]
    words = f.alloca(I64, max(len(fields), 1))
    for at, field in enumerate(fields):
        f.store(words, field if isinstance(field, Val) else f.const(I64, field), at)
    site = frame.code.unit.reporter.tensors([value.tensor_type for value in values], receive)
    stopped = reporting.report(frame.code.context, site, words)
    inner.close()
    return stopped


def _check(frame: Frame, node: Node, pred: Value, details: Sequence[Value]) -> None:
    if any(detail.tensor_type.rank for detail in details):
        frame.flush()
    with frame.f.if_(~frame[pred], likely=False):
        _report(frame, details, Raise(node.attrs["fault"], node.origin))
        frame.code.stop()


@rule(effects.check)
def lower_check(frame: Frame, node: Node) -> None:
    _check(frame, node, node.inputs[0], node.inputs[1:])


@rule(effects.require)
def lower_require(frame: Frame, node: Node) -> Any:
    _check(frame, node, node.inputs[1], node.inputs[2:])
    return frame[node.inputs[0]]


@rule(effects.print_)
def lower_print(frame: Frame, node: Node) -> None:
    frame.flush()
    frame.code.stop_if(_report(frame, node.inputs, partial(effects.print_.evaluate, **node.attrs)))
    frame.code.poll(reporting.BUDGET + 1)  # printing may block, and the clock is cheap beside it
