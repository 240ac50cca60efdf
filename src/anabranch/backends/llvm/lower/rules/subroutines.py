"""Subroutines. Each becomes one function, whose arguments and results lie in a row of slots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from anabranch.backends.llvm.emit.emitter import BOOL, I64, PTR, Symbol, Val
from anabranch.backends.llvm.lower.analysis import Analysis
from anabranch.backends.llvm.lower.code import Code
from anabranch.backends.llvm.lower.expressions import Handle
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.regions import lower_nodes, rule
from anabranch.backends.llvm.lower.slots import Slot, boxed_words, deliver
from anabranch.backends.llvm.passes import prepare
from anabranch.ir.graph import Node, Region, Value
from anabranch.primitives.subroutines import subroutine


@rule(subroutine)
def lower_subroutine(frame: Frame, node: Node) -> list[Handle]:
    code, target = frame.code, node.attrs["target"]
    made, key = code.unit.subroutines, (target, code.may_use_threads)
    if key not in made:
        made[key] = _define(code, target.body)
    values = [*node.inputs, *node.outputs]
    words = frame.f.alloca(I64, sum(boxed_words(value.type) for value in values), align=8)
    slots, arguments = _slots(words, values), [frame[value] for value in node.inputs]
    frame.unbind_dying(node.inputs)
    deliver(frame, arguments, slots[: len(arguments)])
    code.call(made[key], words)
    return [slot.take(frame) for slot in slots[len(arguments) :]]


def _define(caller: Code, body: Region) -> Symbol:
    module = caller.unit.module
    body = prepare(body, module.target, caller.unit.options.fastmath)
    unit = replace(caller.unit, analysis=Analysis(body))
    f = module.function(BOOL, [PTR, PTR], attributes=["noinline"])
    frame = Frame(Code(unit, f, may_use_threads=caller.may_use_threads))
    slots = _slots(f.params[1], [*body.params, *body.results])
    for param, slot in zip(body.params, slots, strict=False):
        frame.bind(param, slot.take(frame))
    deliver(frame, lower_nodes(frame, body), slots[len(body.params) :])
    frame.close()
    caller.unit.workers_may_report |= unit.workers_may_report
    return frame.code.finish()


def _slots(words: Val, values: Sequence[Value]) -> list[Slot]:
    slots, first = [], 0
    for value in values:
        place = words.function.offset(words, first, I64)
        slots.append(Slot(value.type, place, is_boxed=value.tensor_type.rank > 0))
        first += boxed_words(value.type)
    return slots
