"""The short way into native code, for a call that is like an earlier one.

Its guards, its program and its outcome become one native plan. What is rare in them has no step of
its own, and the plan calls the Python code that defines it.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.api.compiled_call import CompiledCall
from anabranch.arrays.host import HostArray, WeakScalar
from anabranch.backends.llvm.runtime.plans import Plan, Step, dispatcher
from anabranch.capture.guards import CHECKS, LOADS, Guard, Op, are_distinct, has_overlaps, is_equal
from anabranch.capture.heap import ABSENT, set_own_attribute, slots_of
from anabranch.capture.outcome import Outcome, Setting
from anabranch.capture.overlays import set_item
from anabranch.capture.recipes import Constant, Items, Number, Output, Recipe, Register, Transposed
from anabranch.support.errstate import SETTING, raised_errors
from anabranch.support.locks import IS_FREE_THREADED
from anabranch.tracing.cells import ARRAY_OF, Exclusive, contents_of, store_all
from anabranch.tracing.recording import recording
from anabranch.tracing.scopes import context

_MOST_COMPARED_IN_PAIRS = 200  # for more objects, a set tells sooner whether they are distinct


class Translation:
    """Writes a plan. `registers` gives the plan's register for each of the guards'."""

    def __init__(self, arguments: int) -> None:
        self.plan = Plan(arguments)
        self.registers = list(range(arguments))
        self.fed: dict[int, int] = {}
        self._classes: dict[int, type] = {}  # of the registers for which that has been checked
        self._dicts: dict[int, int] = {}
        self._made: dict[Recipe, int] = {}

    def add_guard(self, guard: Guard) -> None:
        op, register, operand = guard
        if op is Op.CONSTANT:
            self.registers.append(self.plan.constant(operand))
        elif op in LOADS:
            self.registers.append(self._load(op, self.registers[register], operand))
        elif op is Op.FEED:
            self.fed[operand] = self.registers[register]
        elif op is Op.DISTINCT and len(operand) <= _MOST_COMPARED_IN_PAIRS:
            self.plan.check(Step.DISTINCT, *(self.registers[at] for at in operand))
        elif op is Op.DISTINCT:
            self._expect(are_distinct, self._gathered(operand))
        elif op is Op.OVERLAPS:
            places, *others = operand
            self._expect(has_overlaps, self._gathered(places), *map(self.plan.constant, others))
        else:
            self._check(op, self.registers[register], operand)

    def expect_errstate(self) -> None:
        """NumPy must be raising the same floating-point errors as it is now."""
        plan, errors = self.plan, raised_errors()
        is_alike = plan.constant(lambda *_: raised_errors() == errors)
        plan.check(Step.EQUAL, plan.call(SETTING.get), plan.constant(SETTING.get()), is_alike)

    def _gathered(self, places: Sequence[int]) -> int:
        return self.plan.make(Step.TUPLE, *(self.registers[at] for at in places))

    def _expect(self, holds: Callable[..., bool], *arguments: int) -> None:
        self.plan.check(Step.IS, self.plan.call(holds, *arguments), self.plan.constant(True))

    def _load(self, op: Op, value: int, operand: Any) -> int:
        plan, constant = self.plan, self.plan.constant
        operand = sys.intern(operand) if type(operand) is str else operand
        match op:
            case Op.KEY:
                default, general = constant(ABSENT), constant(LOADS[op])
                return plan.make(Step.KEY, value, constant(operand), default, general)
            case Op.CELL:
                return plan.make(Step.CELL, value, constant(ABSENT))
            case Op.KEYS:
                return plan.call(tuple, value)
            case Op.APPLY:
                return plan.call(operand, value)
            case Op.ATTRIBUTE if self._is_in_dict(value, operand):
                if value not in self._dicts:
                    self._dicts[value] = plan.make(Step.DICT, value)
                return self._load(Op.KEY, self._dicts[value], operand)
            case Op.ATTRIBUTE if value in self._classes and not self._classes[value].__dictoffset__:
                if slot := slots_of(self._classes[value]).get(operand):
                    return plan.make(Step.SLOT, value, constant(slot), constant(ABSENT))
                return constant(ABSENT)
        return plan.call(LOADS[op], value, constant(operand))

    def _is_in_dict(self, instance: int, name: str) -> bool:
        kind = self._classes.get(instance)
        return kind is not None and bool(kind.__dictoffset__) and name not in slots_of(kind)

    def _check(self, op: Op, value: int, operand: Any) -> None:
        plan, constant = self.plan, self.plan.constant
        match op:
            case Op.IS:
                plan.check(Step.IS, value, constant(operand))
            case Op.IS_REFERENT:
                plan.check(Step.IS, value, plan.call(operand))
                plan.check(Step.IS_NOT, value, constant(None))
            case Op.SAME:
                plan.check(Step.IS, value, self.registers[operand])
            case Op.TYPE:
                plan.check(Step.TYPE, value, constant(operand))
                self._classes[value] = operand
            case Op.NOT_TYPE:
                plan.check(Step.NOT_TYPE, value, constant(operand))
            case Op.LENGTH:
                self._check(Op.EQUAL, plan.call(len, value), operand)
            case Op.EQUAL:
                plan.check(Step.EQUAL, value, constant(operand), constant(is_equal))
            case _:
                self._expect(CHECKS[op], value, constant(operand))

    def add_outcome(self, outcome: Outcome, outputs: Sequence[int]) -> int:
        """Gives the register of the result."""
        plan = self.plan
        settings = [each for each in outcome.changes if isinstance(each, Setting)]
        if (
            len(settings) < len(outcome.changes)
            or any(each.is_set is not None for each in settings)
            or not all(map(_has_steps, [outcome.result, *(each.part for each in settings)]))
        ):
            everything = plan.make(Step.TUPLE, *outputs), plan.make(Step.TUPLE, *self.registers)
            return plan.call(outcome, *everything)
        result = self._build(outcome.result, outputs)
        for setting, value in [(each, self._build(each.part, outputs)) for each in settings]:
            self._store(setting, value)
        return result

    def _build(self, recipe: Recipe, outputs: Sequence[int]) -> int:
        plan = self.plan
        match recipe:
            case Output(at, aliases, is_result):
                result = outputs[at]
                for flag, register in reversed(aliases):
                    result = plan.make(Step.CHOOSE, outputs[flag], self.registers[register], result)
                return plan.make(Step.HOST, result) if aliases and is_result else result
            case Transposed(at, axes):
                if recipe not in self._made:
                    view = plan.call(np.ndarray.transpose, outputs[at], plan.constant(axes))
                    self._made[recipe] = view
                return self._made[recipe]
            case Number(at, is_weak=True):
                return plan.call(np.ndarray.item, outputs[at])
            case Number(at):
                return plan.call(np.ndarray.__getitem__, outputs[at], plan.constant(()))
            case Register(at):
                return self.registers[at]
            case Items(kind, parts):
                items = plan.make(Step.TUPLE, *[self._build(part, outputs) for part in parts])
                if kind is tuple:
                    return items
                return plan.call(tuple.__new__, plan.constant(kind), items)
        assert isinstance(recipe, Constant)
        return plan.constant(recipe.value)

    def _store(self, setting: Setting, value: int) -> None:
        plan, owner, setter = self.plan, self.registers[setting.register], setting.setter
        if value != plan.constant(ABSENT):
            if setter is set_own_attribute and self._is_in_dict(owner, setting.key):
                owner, setter = plan.make(Step.DICT, owner), set_item
            setter = operator.setitem if setter is set_item else setter
        plan.call(setter, owner, plan.constant(setting.key), value)


def _has_steps(recipe: Recipe) -> bool:
    if isinstance(recipe, Items):
        return all(map(_has_steps, recipe.parts))
    return isinstance(recipe, Output | Transposed | Number | Register | Constant)


def repeater(
    call: CompiledCall, arguments: int, adopted: int, strided: frozenset[int]
) -> Callable[..., Any] | None:
    """What runs `call`, or returns NotImplemented for arguments that it does not serve.

    The first `adopted` tensors take the dtypes of an input_signature, whether or not they are weak.
    The parameters at `strided` get dense copies.
    """
    computation = call.computation
    if computation._runner.is_distributed or len(call.in_place) < len(call.written):
        return None
    if isinstance(result := call.outcome.result, Constant) and result.value is NotImplemented:
        return None  # the call would seem not to have been served, and would run again
    translation = Translation(arguments)
    translation.expect_errstate()
    fed = {each.register: each.operand for each in call.guards if each.op is Op.FEED}
    dense = {register for register, at in fed.items() if at not in strided}
    for guard in call.guards:
        if not guard.is_implied(fed, dense):
            translation.add_guard(guard)
    plan, executable = translation.plan, computation._runner.native()
    reads, writes = computation._program.reads, computation._program.writes
    given = [translation.fed[at] for at in range(len(translation.fed))]
    originals = list(given)
    for at in strided:
        given[at] = plan.call(_dense_copy, given[at], plan.constant(at in call.in_place))
    weak = [*[None] * adopted, *call.weak_parameters[adopted:], *[False] * len(reads)]
    classes = [WeakScalar if each else HostArray for each in call.weak_results]
    outputs: Sequence[int]
    if writes:
        entry = executable.entry(weak, [*classes, *[np.ndarray] * len(writes)])
        run = functools.partial(_run_exclusively, entry, reads, writes, Exclusive(writes))
        results = plan.call(run, plan.make(Step.TUPLE, *given))
        plan.check(Step.IS_NOT, results, plan.constant(NotImplemented))
        places = map(plan.constant, range(len(classes)))
        outputs = [plan.call(operator.getitem, results, at) for at in places]
    elif reads and IS_FREE_THREADED:
        contents = plan.call(contents_of, plan.constant(reads))
        given += [
            plan.call(operator.getitem, contents, plan.constant(at)) for at in range(len(reads))
        ]
        outputs = executable.run_in(plan, given, weak, classes)
    else:
        # No Python code runs between these steps, so the variables are read at one moment.
        given += [plan.call(ARRAY_OF, plan.constant(cell)) for cell in reads]
        outputs = executable.run_in(plan, given, weak, classes)
    for at in strided & call.in_place.keys():
        plan.call(operator.setitem, originals[at], plan.constant(...), given[at])
    return call.minding_failures(plan.returning(translation.add_outcome(call.outcome, outputs)))


def _dense_copy(x: Any, is_written: bool) -> Any:
    """None, which no program takes, for what another plan or the long way must serve."""
    if type(x) not in (np.ndarray, HostArray) or x.flags.c_contiguous:
        return None
    return None if is_written and not x.flags.writeable else np.array(x, order="C")


def _run_exclusively(entry: Any, reads: Any, writes: Any, exclusive: Exclusive, given: Any) -> Any:
    with exclusive:
        results = entry(*given, *contents_of(reads))
        if results is not NotImplemented:
            store_all(writes, results[-len(writes) :])
    return results


@functools.cache
def try_repeats_first(kind: Any, general: Callable[..., Any]) -> None:
    """Gives a class a native `__call__`, which tries an instance's `_repeats` before `general`.

    The class cannot start with it, since importing the package must not load LLVM.
    """
    modes = (recording, "recorder"), (context, "scope"), (context, "device")
    kind.__call__ = dispatcher(general, "_repeats", modes)
