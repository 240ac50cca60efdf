"""Calls of Python and of C. `runtime/callbacks.py` describes the words that Python gets."""

import operator
from collections.abc import Sequence
from typing import Any

from anabranch.backends.llvm.emit.emitter import I64, PTR, Function, Index, Type, Val
from anabranch.backends.llvm.lower import draws
from anabranch.backends.llvm.lower.expressions import Array, Shape, Splat, count
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.points import element
from anabranch.backends.llvm.lower.regions import rule
from anabranch.backends.llvm.runtime import reporting
from anabranch.backends.llvm.runtime.callbacks import FIRST_OPERAND, CallbackSite
from anabranch.backends.llvm.runtime.layout import Context, call_c
from anabranch.backends.llvm.runtime.loans import take_stream
from anabranch.ir.graph import Node
from anabranch.primitives import external, foreign
from anabranch.primitives.external import Pass
from anabranch.support.libraries import link_name

_CALL_WORK = 50


def _describe(frame: Frame, words: Val, first: int, arrays: Sequence[Array]) -> None:
    fields = [field for array in arrays for field in (array.base, *array.shape)]
    for at, field in enumerate(fields, first):
        frame.f.store(words, field if isinstance(field, Val) else frame.f.const(I64, field), at)


@rule(foreign.callback)
def lower_callback(frame: Frame, node: Node) -> list[Array]:
    f, code, target = frame.f, frame.code, node.attrs["target"]
    site = CallbackSite(target, [value.tensor_type for value in node.inputs], node.origin)
    words = f.alloca(I64, site.word_count)
    f.store(words, code.context)
    f.store(words, Context.LOANS.get(code.context), 1)
    _describe(
        frame, words, FIRST_OPERAND, [frame.array(value, dense=True) for value in node.inputs]
    )
    frame.flush()
    if not site.has_room:
        code.stop_if(reporting.report(code.context, code.unit.reporter.add(site.call), words))
    results, at = [], site.first_result
    for type_ in target.results:
        sizes = enumerate(type_.shape, at + 1)
        shape = tuple(f.load(words, I64, word) if size is None else size for word, size in sizes)
        results.append(frame.allocate(type_.dtype, shape))
        at += 1 + type_.rank
    _describe(frame, words, site.first_result, results)
    last = code.unit.reporter.add(site.call if site.has_room else site.deliver)
    code.stop_if(reporting.report(code.context, last, words))
    code.poll(reporting.BUDGET + 1)  # Python may take any time, and the clock is cheap beside it
    return results


def _find_stream(f: Function, context: Val, site: Val, handle: Val) -> Val:
    """The `bitgen_t` for a handle, locked. It is null if the call must stop."""
    for at in range(1, Context.MOST_STREAMS):
        with f.if_(Context.STREAMS.get(context, 2 * at) == handle):
            f.ret(Context.STREAMS.get(context, 2 * at + 1))
    words = f.alloca(I64, 2)
    f.store(words, context)
    f.store(words, handle, 1)
    return f.select(reporting.report(context, site, words), 0, f.load(words, I64, 1))


def _stream(frame: Frame, handle: Val) -> Val:
    f, code = frame.f, frame.code
    state = f.variable(I64, Context.STREAMS.get(code.context, 1))
    with f.if_(Context.STREAMS.get(code.context) != handle, likely=False):
        find = f.module.helper("find stream", I64, [PTR, I64, I64], _find_stream)
        state.set(f.call(find, code.context, code.unit.reporter.add(take_stream), handle))
        code.stop_if(state.get() == 0)
    return f.cast(state.get(), PTR)


def _written(frame: Frame, node: Node, at: int) -> Array:
    return frame.writable(node.inputs[at], node.inputs[:at] + node.inputs[at + 1 :])


@rule(external.external, external.external_effect)
def lower_external(frame: Frame, node: Node) -> list[Array]:
    f, code, target = frame.f, frame.code, node.attrs["target"]
    shape = tuple(map(frame.index, node.inputs[len(target.passing) :]))
    written = {
        at: _written(frame, node, at) for at, how in enumerate(target.passing) if how is Pass.WRITE
    }
    operands: list[Any] = []
    for at, (how, value) in enumerate(zip(target.passing, node.inputs, strict=False)):
        if how in (Pass.READ, Pass.WRITE):
            operands.append((written.get(at) or frame.array(value, dense=True)).base)
        elif isinstance(source := frame.expression(value), Splat):
            operands.append(source.value)
        else:
            operands.append(frame.array(value))
        for size, wanted in (
            zip(frame.shape(value), shape, strict=False) if how is Pass.VALUE else ()
        ):
            code.require_equal(size, wanted)
    results = [] if target.returns is None else [frame.allocate(target.returns, shape)]
    frame.flush()
    pairs = zip(target.passing, operands, strict=True)
    operands = [_stream(frame, x) if how is Pass.STREAM else x for how, x in pairs]
    returns = None if target.returns is None else Type.of(target.returns)
    with code.each_index(shape, _CALL_WORK) as index:
        arguments = [element(f, x, index) if isinstance(x, Array) else x for x in operands]
        if target.module == external.METHOD:
            found = draws.draw(target.symbol, code.context, *arguments)
            if (failed := draws.has_failed(target.symbol, arguments[0])) is not None:
                code.stop_if(failed)
        else:
            found = call_c(f, link_name(target.module, target.symbol), returns, *arguments)
        for result in results:
            f.store(result.base, found, sum(map(operator.mul, index, _strides(shape))))
    # A function of whole arrays may take any time.
    code.spend(reporting.BUDGET + 1 if returns is None else _CALL_WORK)
    return [*results, *written.values()]


def _strides(shape: Shape) -> list[Index]:
    return [count(shape[axis + 1 :]) for axis in range(len(shape))]
