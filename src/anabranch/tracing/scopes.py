"""Running a primitive at once, or adding it to the region being traced.

A `Scope` collects the nodes of one region. The scopes that are entered form a stack, and a value
may be used while its scope is on that stack. `bind` folds small constants and reuses an identical
earlier node, so equal sizes get the same integer.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np

from anabranch.ir.graph import Node, Region, SourceLine, Value
from anabranch.ir.primitive import Failure, Primitive, locate
from anabranch.ir.types import EMULATED, ListType, Size, TensorType, Type, forget_sizes
from anabranch.support.errors import GraphError
from anabranch.support.limits import enforce
from anabranch.tracing.tensor import constant_value, from_value, to_tensor, value_of

FOLDED_ELEMENTS = 256
PACKAGE_FOLDER = str(Path(__file__).parents[1] / "_")[:-1]


class _Context(threading.local):
    scope: Scope | None = None
    run: Scope | None = None  # where the dataflow graph that is being traced was entered
    origin: str | None = None
    device: Any = None
    # Whether another trace could know this value, by specialising on what it depends on.
    can_fix: Callable[[Value], bool] | None = None
    # What has replaced the values that a custom derivative rule closes over, while that runs.
    stand_ins: Mapping[Value, Value] = MappingProxyType({})


context = _Context()


class ListHandle:
    """The base of `List`, whose methods are built on this module."""

    __slots__ = ("_value",)
    implementation: ClassVar[type[ListHandle]]

    def __init__(self, value: Value) -> None:
        self._value = value

    def __init_subclass__(cls) -> None:
        ListHandle.implementation = cls

    def staged(self) -> Value:
        """Builds a concrete list again inside a trace, as the IR has no list constants."""
        raise NotImplementedError


class _Unset:
    """See UNSET."""

    def __repr__(self) -> str:
        return "UNSET"


# A value that nobody will read. A branch may return it, and a loop variable or a cell may hold it.
# It meets any type: where a value is needed it becomes zeros, and with no type it stays UNSET.
UNSET: Any = _Unset()
UNSET_VALUE = constant_value(np.array(False))


class Scope:
    """A region under construction. One with no parent is a whole program."""

    def __init__(self, parent: Scope | None, memory: dict[Any, Any] | None = None) -> None:
        self.parent = parent
        self.root: Scope = parent.root if parent else self
        self.depth: int = parent.depth + 1 if parent else 0
        self.params: list[Value] = []
        self.nodes: list[Node] = []
        self.entered: list[Scope | None] = []  # for each entry, the scope to go back to
        self.finished = False
        self.assumes_a_cpu = False  # a program's: it asked for the device's type, unplaced
        self.cells: dict[Any, Any] = {}  # what this scope wrote to each cell
        self.cell_inputs: dict[Any, Any] = {}  # a program's parameters for lasting cells
        self.known_nodes: dict[Hashable, Sequence[Value]] = parent.known_nodes if parent else {}
        self.withdrawn: set[Value] = parent.withdrawn if parent else set()  # see `rewind`
        self.count: Value | None = None  # of the loop whose body this is
        self.integers: dict[Value, Any] = {}  # what is known of its values that are Python's ints
        self._memory = {} if memory is None else memory
        self._sites = 0
        if self.depth % 64 == 0 or self.depth < 8:
            enforce("NESTING", self.depth, f"loops and branches nest {self.depth:,} deep")

    def __enter__(self) -> Scope:
        self.entered.append(context.scope)
        context.scope = self
        return self

    def __exit__(self, *error: object) -> None:
        context.scope = self.entered.pop()

    def parameter(self, type_: Type) -> Value:
        self.params.append(self.new_value(type_))
        return self.params[-1]

    def new_value(self, type_: Type) -> Value:
        if not isinstance(type_, TensorType):
            return Value(type_, self)
        if None in type_.shape:
            shape = tuple(Size(self) if size is None else size for size in type_.shape)
            type_ = TensorType(type_.dtype, shape)
        value = Value(type_, self)
        for size in type_.shape:
            if isinstance(size, Size) and size.holder is None:
                size.holder = value
        return value

    def add_node(
        self,
        primitive: Primitive,
        inputs: Sequence[Value],
        types: Sequence[Type],
        attrs: dict[str, Any],
        regions: Sequence[Region] = (),
    ) -> tuple[Value, ...]:
        outputs = [self.new_value(type_) for type_ in types]
        node = Node(primitive, inputs, outputs, attrs, regions, current_origin(), context.device)
        for output in outputs:
            output.node = node
        self.nodes.append(node)
        return node.outputs

    def finish(self, results: Sequence[Value]) -> Region:
        self.finished = True
        return Region(self.params, self.nodes, results)

    def sees(self, other: Scope) -> bool:
        """Whether the values of `other` may be used here. This scope must be entered."""
        return other.root is self.root and bool(other.entered)

    def outer_type(self, type_: Type) -> Type:
        """A type from inside one of this scope's regions, less the sizes that exist only there."""
        return forget_sizes(type_, lambda size: not self.sees(size.scope))

    def next_memory(self, site: Hashable) -> dict[Any, Any]:
        """Notes that the next region op here finds again if this scope is traced anew."""
        self._sites += 1
        return self._memory.setdefault((self._sites, site), {})

    def mark(self) -> tuple[int, dict[Any, Any], int]:
        """A point that `rewind` can go back to."""
        return len(self.nodes), dict(self.cells), self._sites

    def rewind(self, mark: tuple[int, dict[Any, Any], int]) -> None:
        """Takes back the effects and the writes to cells since `mark`.

        Pure nodes stay, as dead code, since `bind` may hand them out again. It does not if they may
        fail, as they would do so here, ahead of the writes that are traced before their new place.
        """
        start, cells, self._sites = mark
        self.cells = dict(cells)
        for key in [key for key in self._memory if _is_site_after(key, self._sites)]:
            del self._memory[key]
        later, gone = self.nodes[start:], set[Value]()
        del self.nodes[start:]
        for node in later:
            if node.has_effects or not gone.isdisjoint(node.reads()):
                gone.update(node.outputs)
            else:
                node.make_optional()
                self.withdrawn.update(node.outputs if node.may_fail else ())
                self.nodes.append(node)

    def use(self, value: Value) -> Value:
        """`value` as an input of a node here."""
        if value.constant is None:
            if not self.sees(value.scope):
                if value not in context.stand_ins:
                    raise _escaped(value)
                return self.use(context.stand_ins[value])
        elif isinstance(value.type, ListType):
            return wrap(value).staged()
        return value


class Unreachable(BaseException):
    """Every path through the region being traced raises, so nothing after this point runs."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.origin = scope, current_origin()


def _is_site_after(key: Any, number: int) -> bool:
    return isinstance(key, tuple) and isinstance(key[0], int) and key[0] > number


def _escaped(value: Value) -> GraphError:
    made = f", made at {value.node.origin}," if value.node else ""
    message = (
        f"a symbolic {value.type}{made} is used outside the function, loop body or branch that it"
        " belongs to. Return it from there, and do not keep it in a list or an attribute."
    )
    return GraphError(locate(message, current_origin()))


def is_tracing() -> bool:
    return context.scope is not None


def scope_for(operands: Sequence[Any]) -> AbstractContextManager[Scope | None]:
    """Enters the scope in which an op on `operands` is staged; gives None if it runs at once.

    Outside any trace, that is the program of the Builder which the operands come from.
    """
    if context.scope is None:
        for operand in operands:
            value = operand if isinstance(operand, Value) else getattr(operand, "_value", None)
            if isinstance(value, Value) and value.constant is None:
                if value.scope.parent is not None or value.scope.finished:
                    raise _escaped(value)
                return value.scope
    return nullcontext(context.scope)


def current_origin() -> str:
    """The graph node being translated, or else the line of the user's that called us."""
    if context.origin is not None:
        return context.origin
    frame = sys._getframe(1)
    while frame.f_back is not None and _is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return SourceLine.of(frame.f_code.co_filename, frame.f_lineno, frame.f_lasti)


def _is_library(filename: str) -> bool:
    return filename.startswith(PACKAGE_FOLDER) or filename.endswith("contextlib.py")


@contextmanager
def located(origin: str) -> Iterator[None]:
    """Makes errors in the ops inside name `origin`, and not a line of Python."""
    outer, context.origin = context.origin, origin
    try:
        yield
    finally:
        context.origin = outer


class standing_for:  # a class, since it is entered for every node of every pass
    """Gives the ops inside the origin and the device of `node`. Passes rewrite under this."""

    __slots__ = ("_node", "_outer")

    def __init__(self, node: Node) -> None:
        self._node = node

    def __enter__(self) -> None:
        self._outer = context.origin, context.device
        context.origin = self._node.origin
        if self._node.device is not None:
            context.device = self._node.device

    def __exit__(self, *error: object) -> None:
        context.origin, context.device = self._outer


def unwrap(operand: Any) -> Value:
    """The IR value of a list, or of anything that may be a tensor."""
    if isinstance(operand, Value):
        return operand
    if operand is UNSET:
        return UNSET_VALUE
    return operand._value if isinstance(operand, ListHandle) else value_of(to_tensor(operand))


def wrap(value: Value) -> Any:
    """The Tensor or List for an IR value."""
    if value is UNSET_VALUE:
        return UNSET
    if isinstance(value.type, TensorType):
        return from_value(value)
    return ListHandle.implementation(value)


def bind(primitive: Primitive, *operands: Any, **attrs: Any) -> Any:
    """Applies a primitive without regions. Nothing is promoted or broadcast; no result is weak.

    One with `multiple_results` gives a list.
    """
    outputs = bind_all(primitive, [unwrap(operand) for operand in operands], attrs)
    if primitive.multiple_results:
        return [wrap(output) for output in outputs]
    return wrap(outputs[0]) if outputs else None


def bind_values(primitive: Primitive, inputs: Sequence[Value], attrs: dict[str, Any]) -> Any:
    """Like `bind`, for IR values."""
    outputs = bind_all(primitive, inputs, attrs)
    return list(outputs) if primitive.multiple_results else outputs[0] if outputs else None


def bind_all(
    primitive: Primitive, inputs: Sequence[Value], attrs: dict[str, Any]
) -> Sequence[Value]:
    """Like `bind_values`, but it gives a sequence however many outputs there are."""
    scope = context.scope
    if scope is None:
        with scope_for(inputs) as scope:
            if scope is not None:
                return bind_all(primitive, inputs, attrs)
    emulate = primitive.emulation if _needs_emulation(inputs, attrs) else None
    if emulate and (emulated := emulate(primitive, inputs, attrs)) is not None:
        return [emulated]
    if scope is None:
        try:
            return evaluate(primitive, inputs, attrs, primitive.output_types(inputs, attrs))
        except Failure as failure:
            raise failure.at(current_origin()) from None

    inputs = [scope.use(value) for value in inputs]
    types = primitive.output_types(inputs, attrs)
    if primitive.effect or not types:
        return scope.add_node(primitive, inputs, types, attrs)
    if _are_constants(inputs) and all(map(_is_small, types)):
        try:
            return evaluate(primitive, inputs, attrs, types)
        except Failure:
            pass  # it must fail only if control reaches it
    if primitive.shortcut and (equal := primitive.shortcut(*inputs, **attrs)) is not None:
        return [equal]
    if ListType in map(type, types):  # a shared list would have to be copied before an update
        return scope.add_node(primitive, inputs, types, attrs)
    key = (primitive, context.device, *map(_identity, inputs), *attrs.items())
    outputs = scope.known_nodes.get(key)
    if outputs is None or not outputs[0].scope.entered or outputs[0] in scope.withdrawn:
        outputs = scope.known_nodes[key] = scope.add_node(primitive, inputs, types, attrs)
    elif type(context.origin) is SourceLine:
        earlier = outputs[0].node
        if earlier is not None and type(earlier.origin) is not SourceLine:
            earlier.origin = context.origin
    return outputs


def _needs_emulation(inputs: Sequence[Value], attrs: dict[str, Any]) -> bool:
    for value in inputs:
        if getattr(value.type, "dtype", None) in EMULATED:
            return True
    return attrs.get("dtype") in EMULATED


def evaluate(
    primitive: Primitive, inputs: Sequence[Value], attrs: dict[str, Any], types: Sequence[Type]
) -> list[Value]:
    """Runs a primitive on constants."""
    with nullcontext() if primitive.effect else np.errstate(all="ignore"):
        result = primitive.evaluate(*(value.constant for value in inputs), **attrs)
    results = result if primitive.multiple_results else [result] * len(types)
    return [
        constant_value(np.asarray(each)) if isinstance(t, TensorType) else Value(t, constant=each)
        for t, each in zip(types, results, strict=True)
    ]


def _are_constants(values: Sequence[Value]) -> bool:
    for value in values:  # noqa: SIM110  (a generator takes three times as long)
        if value.constant is None:
            return False
    return True


def _is_small(type_: Type) -> bool:
    count = type_.count if isinstance(type_, TensorType) else None
    return count is not None and count <= FOLDED_ELEMENTS


def _identity(value: Value) -> Hashable:
    if value.constant is None or value.constant.size > FOLDED_ELEMENTS:
        return value
    return value.type, value.constant.tobytes()
