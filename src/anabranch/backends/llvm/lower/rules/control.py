"""Branches and calls. Each region gets a frame of its own, into which memory that dies moves."""

from __future__ import annotations

import math
from collections.abc import Sequence

from anabranch.analysis.queries import maker
from anabranch.backends.llvm.emit.emitter import BOOL, I64, PTR, Function
from anabranch.backends.llvm.lower.code import Code, Outline
from anabranch.backends.llvm.lower.expressions import Expression, Handle, Storage, storages
from anabranch.backends.llvm.lower.frame import Frame
from anabranch.backends.llvm.lower.regions import (
    is_as_cheap_as_memory,
    is_free_to_repeat,
    lower_nodes,
    rule,
)
from anabranch.backends.llvm.lower.slots import Slot, deliver, stack_array_to_take_over
from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.types import TensorType
from anabranch.primitives.layout import reshape
from anabranch.primitives.reductions import matmul

_PRODUCTS_FOR_AN_INSTRUCTION = 4000  # which take a hundred times as long as it does unoptimised


def prepare_captures(frame: Frame, node: Node) -> list[Value]:
    captures = list(dict.fromkeys(v for region in node.regions for v in region.captures))
    for value in captures:
        source = frame[value]
        if not isinstance(source, Expression) or is_free_to_repeat(source):
            continue
        # A branch runs at most once, and may not be taken at all.
        if node.primitive is not regions.case or not is_as_cheap_as_memory(source):
            frame.bind(value, frame.copy(source, [value]))
    frame.flush()
    return captures


def _movable(frame: Frame, values: Sequence[Value]) -> list[Storage]:
    """The memory that only values dying at this node read."""
    for value in values:
        if value in frame.analysis.overwritten:
            frame.evict_readers(value, staying=frame.dying)
    frame.sweep()
    found = dict.fromkeys(storage for value in values for storage in storages(frame[value]))
    return [storage for storage in found if frame.only_read_by(storage, frame.dying)]


def _result_slots(frame: Frame, node: Node) -> list[Slot]:
    """A small array that the regions update stays where it is."""
    slots, taken = [], set()
    for at, output in enumerate(node.outputs):
        sources = (frame.analysis.updated_from(r.results[at], r) for r in node.regions)
        is_tensor = isinstance(output.type, TensorType) and output.type.rank
        source = next(filter(None, sources), None) if is_tensor else None
        place = None if source in taken else stack_array_to_take_over(frame, source, output.type)
        taken.add(source)
        slots.append(Slot(output.type, place) if place else Slot.make(frame, output.type))
    return slots


def _lower_into(inner: Frame, region: Region, slots: Sequence[Slot]) -> None:
    deliver(inner, lower_nodes(inner, region), slots)
    inner.close()


@rule(regions.case)
def lower_case(frame: Frame, node: Node) -> list[Handle]:
    f, index = frame.f, frame[node.inputs[0]]
    moved = _movable(frame, prepare_captures(frame, node))
    slots = _result_slots(frame, node)
    blocks, after = [f.block() for _ in node.regions], f.block()
    if index.type is BOOL:
        f.cbranch(index, blocks[min(1, len(blocks) - 1)], blocks[0])
    else:
        f.switch(f.cast(index, I64), blocks[-1], dict(enumerate(blocks[:-1])))
    for block, region in zip(blocks, node.regions, strict=True):
        f.enter(block)
        inner = Frame(frame.code)
        for value in region.captures:
            inner.bind(value, frame[value])
        for storage in moved:
            inner.own(storage)
        _lower_into(inner, region, slots)
        f.branch(after)
    f.enter(after)
    for storage in moved:
        del frame.owns[storage]
    return [slot.take(frame) for slot in slots]


@rule(regions.call)
def lower_call(frame: Frame, node: Node) -> list[Handle]:
    """A function of its own. The outlining pass uses calls to bound the size of each function."""
    (region,), unit = node.regions, frame.code.unit
    moved = _movable(frame, [*prepare_captures(frame, node), *node.inputs])
    slots = _result_slots(frame, node)
    callee = unit.module.function(BOOL, [PTR], attributes=["noinline"])
    outline = Outline(callee, owners=True)
    inner = Frame(Code(unit, callee, may_use_threads=frame.code.may_use_threads))
    sources = [*zip(region.params, node.inputs, strict=True), *((v, v) for v in region.captures)]
    for key, value in sources:
        inner.bind(key, outline.copy(frame[value]))
    for storage in moved:
        inner.own(outline.copy.storage(storage))
        del frame.owns[storage]
    _lower_into(inner, region, [slot.transplanted(outline.copy) for slot in slots])
    if node.attrs.get("cold") or _only_calls_kernels(callee, region):
        callee.attributes.append("optnone")
    frame.code.call(inner.code.finish(), *outline.arguments)
    return [slot.take(frame) for slot in slots]


def _only_calls_kernels(f: Function, region: Region) -> bool:
    """Whether its own instructions take no time beside its products, as in a network's layers."""
    least = 0
    for rows, columns in (node.inputs for node in region.nodes if node.primitive is matmul):
        folded = maker(rows, reshape)  # whose operand may show more sizes
        known = (folded.inputs[0] if folded else rows).tensor_type.known_shape
        least += math.prod(filter(None, (*known, columns.tensor_type.known_shape[-1])))
    return not f.has_loops and least > _PRODUCTS_FOR_AN_INSTRUCTION * f.size
