"""Calls of Python functions. `runtime/callbacks.py` describes the words that they exchange."""

from collections.abc import Sequence

from anabranch.backends.llvm.emit.emitter import I64, Val
from anabranch.backends.llvm.lower.expressions import Array
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.regions import rule
from anabranch.backends.llvm.runtime import reporting
from anabranch.backends.llvm.runtime.callbacks import CallbackSite
from anabranch.ir.graph import Node
from anabranch.primitives import foreign


def _describe(frame: Frame, words: Val, first: int, arrays: Sequence[Array]) -> None:
    fields = [field for array in arrays for field in (array.base, *array.shape)]
    for at, field in enumerate(fields, first):
        frame.f.store(words, field if isinstance(field, Val) else frame.f.const(I64, field), at)


@rule(foreign.callback)
def lower_callback(frame: Frame, node: Node) -> list[Array]:
    f, code, target = frame.f, frame.code, node.attrs["target"]
    site = CallbackSite(target, [value.tensor_type for value in node.inputs], node.origin)
    words = f.alloca(I64, max(site.word_count, 1))
    _describe(frame, words, 0, [frame.array(value, dense=True) for value in node.inputs])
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
