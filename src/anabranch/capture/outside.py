"""What is older than the call: its arguments, and the globals, closures and objects that it reads.

The trace never changes these. Each read adds guards, and gives a value of the trace's own: an
array is a parameter of the program, and so is a number that has been seen to change. Writes go to
an overlay, and `outcome` applies them when a run ends.
"""

from __future__ import annotations

import functools
import hashlib
import pickle
import random
import weakref
from collections.abc import Callable, Hashable
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from anabranch.arrays.host import array_kind, as_numpy, is_foreign_array, is_host_array
from anabranch.arrays.numpy_random import Stream, handle_of
from anabranch.arrays.variables import Variable
from anabranch.capture.constants import Lessons
from anabranch.capture.errors import Refusal
from anabranch.capture.guards import LOADS, Guard, Op, is_equal, overlap, overlaps, strides_of
from anabranch.capture.heap import ABSENT, IDENTITY, OUTSIDE, PARTLY, Store, Unusable, active
from anabranch.capture.libraries import CONSTANTS, CONTAINERS, is_plain_class, is_sparse
from anabranch.capture.objects import is_tuple, lift, tuple_like
from anabranch.capture.overlays import Attributes, Copy, Namespace, Route, Source, copy_of
from anabranch.capture.values import (
    C_ORDER,
    ELEMENTS,
    Array,
    Buffer,
    Order,
    Scalar,
    Traced,
    new_array,
)
from anabranch.ir.graph import Value
from anabranch.ir.types import ALL_DTYPES, INDEX, TensorType, is_exact
from anabranch.tracing.scopes import Scope
from anabranch.tracing.tensor import Tensor, from_value, to_tensor, value_of

_LONGEST_OPEN_TUPLE = 16


class CallersArray(NamedTuple):
    source: Source
    buffer: Buffer
    parameter: int | None  # None for a constant


class Outside:
    """With `is_frozen`, nothing that is captured becomes a parameter, as for an export."""

    def __init__(self, root: Scope, arguments: list[Any], lessons: Lessons, is_frozen: bool):
        self.root, self.lessons, self.is_frozen = root, lessons, is_frozen
        self.guards: list[Guard] = []
        self.registers = list(arguments)
        self.fed: dict[int, Tensor] = {}
        self.fixable: dict[Value, Hashable] = {}  # the path of each that could be specialised on
        self.arrays: list[CallersArray] = []
        self.stores: dict[Store, Source] = {}
        self._handles: dict[int, Tensor] = {}  # by register
        self.generators: dict[Any, Source] = {}
        self.has_copied_an_array = False  # which may have changed by the next call
        self.compares_identities = False
        self.first_change: int | None = None  # how many nodes come before any write to an object
        self.enclosed: list[Store] = []  # whose objects a callback's function holds
        self._numbers = {value: at for at, value in enumerate(root.params)}
        self.peeked: dict[int, Any] = {}
        self._loaded: dict[Hashable, Source] = {}
        self.originals: dict[Store, Store] = {}  # of the replicas
        self._steps: dict[int, tuple[Op, Source, Any]] = {}  # what loaded each register
        self._arguments = len(arguments)
        self._objects: dict[int, tuple[Source, Any]] = {}
        self._namespaces: dict[int, Store] = {}

    def release(self) -> None:
        """Lets go of the caller's objects, since parts of the trace live as long as its program."""
        for store in self.stores:
            store.subject = None
        for table in self.registers, self.peeked, self._objects, self._steps:
            table.clear()

    def value(self, source: Source) -> Any:
        return self.registers[source.register]

    def load(self, op: Op, source: Source, operand: Any = None) -> Source:
        label: Any = id(operand) if op is Op.CONSTANT else (type(operand), operand)
        key: Any = op, source.register, label
        if key not in self._loaded:
            self.guards.append(Guard(op, source.register, operand))
            holder = None if op is Op.CONSTANT else self.value(source)
            self._steps[len(self.registers)] = op, source, operand
            self.registers.append(LOADS[op](holder, operand))
            self._loaded[key] = Source(len(self.registers) - 1, (source.path, op, label))
        return self._loaded[key]

    def route_to(self, end: Source) -> Route:
        source, steps = end, []
        while source.register in self._steps:
            op, source, operand = self._steps[source.register]
            steps.append((op, operand, None if op is Op.CONSTANT else type(self.value(source))))
        return Route(end.path, source, tuple(reversed(steps)))

    def follow(self, route: Route) -> Source | None:
        """None if it leads nowhere in this call."""
        source = route.start
        if source.register >= self._arguments:
            return None
        for op, operand, kind in route.steps:
            if op is not Op.CONSTANT:
                holder = self.value(source)
                if type(holder) is not kind or (op is Op.INDEX and operand >= len(holder)):
                    return None
                self.check(Op.TYPE, source, kind)
            if op is Op.INDEX:
                self.check(Op.LENGTH, source, len(holder))
            source = self.load(op, source, operand)
        return source if type(self.value(source)) in CONTAINERS else None

    def constant(self, value: Any) -> Source:
        return self.load(Op.CONSTANT, Source(-1, None), value)

    def check(self, op: Op, source: Source, operand: Any) -> None:
        self.guards.append(Guard(op, source.register, operand))

    def expect(self, source: Source) -> Any:
        """Guards a plain value."""
        self.check(Op.EQUAL, source, self.value(source))
        return self.value(source)

    def expect_identity(self, source: Source) -> Any:
        self.check(Op.IS, source, self.value(source))
        return self.value(source)

    def pin(self, value: Any) -> Any:
        """Adopts an object that the function itself holds, and so is always the same one."""
        return self.adopt(self.constant(value))

    def peek(self, owner: Any, look: Callable[[Any], Any]) -> Any:
        """`look(owner)`, for an opaque object of the caller's. It is done as each call starts."""
        self.peeked[id(owner)] = owner
        known = self._objects.get(id(owner))  # another of its type may take its place
        return self.adopt(self.load(Op.APPLY, known[0] if known else self.constant(owner), look))

    def held(self, fn: Any) -> Any:
        """A function that our library holds. It may be the caller's, or one that the trace made."""
        if isinstance(fn, MethodType) or type(fn) is functools.partial:
            parts = fn.__self__ if isinstance(fn, MethodType) else fn
            return (
                fn if id(parts) in active.heap.stores or isinstance(parts, Traced) else self.pin(fn)
            )
        return fn

    def feed(self, source: Source, parameter: Tensor) -> int:
        """Passes a register to the program. Gives the number of its parameter."""
        value = value_of(parameter)
        at = self._numbers.setdefault(value, len(self._numbers))
        self.check(Op.FEED, source, at)
        self.fed[at] = parameter
        return at

    def _hidden_parameter(self, source: Source) -> Tensor:
        kind: Any = array_kind(self.value(source))
        dtype, shape, weak = kind
        self.check(Op.KIND, source, kind)
        parameter = from_value(self.root.parameter(TensorType(dtype, shape)), weak)
        self.fixable[value_of(parameter)] = source.path
        self.feed(source, parameter)
        return parameter

    def namespace(self, holder: Any, op: Op = Op.KEY) -> Store:
        """The store for a module's globals, a class's members or a closure's cell."""
        if id(holder) not in self._namespaces:
            table = self.constant(vars(holder) if isinstance(holder, type) else holder)
            store = self._namespaces[id(holder)] = Namespace(self, table, op, holder)
            self.stores[store] = table
        return self._namespaces[id(holder)]

    def adopt(self, source: Source, is_static: bool = False) -> Any:
        """The trace's own value for what a register holds."""
        value = self.value(source)
        if isinstance(value, Traced):
            raise Refusal("this holds a value from another trace, which has ended.")
        if value is ABSENT or value is None or isinstance(value, bool | np.bool_):
            self.check(Op.IS, source, value)
            return value
        if isinstance(value, CONSTANTS):
            return (
                self._number(source) if _may_vary(value) and not is_static else self.expect(source)
            )
        if is_tuple(value) or type(value) is slice:
            return self._tuple(source, is_static)
        if is_foreign_array(value) or isinstance(value, np.ndarray):
            return self._captured_array(source)
        if isinstance(value, MethodType | BuiltinMethodType) and _is_bound(value):
            return self._method(source)
        if isinstance(value, np.random.Generator):
            stream = self._generator(source)
            self.generators[stream] = source
            return stream
        if is_plain_class(type(value)) or type(value) in CONTAINERS or is_sparse(value):
            store = self.store_for(source)
            return (getattr(store, "replica", None) or store).subject
        if isinstance(value, Variable):
            self.check(Op.IS_REFERENT, source, weakref.ref(value))
            return value
        self.check(Op.IS, source, value)
        return self._pinned(source)

    def _pinned(self, source: Source) -> Any:
        value = self.value(source)
        if type(value) is functools.partial:
            parts = [self.load(Op.GETATTR, source, name) for name in ("func", "args", "keywords")]
            fn, args, keywords = map(self.adopt, parts)
            active.heap.stores[id(keywords)].load()
            made = functools.partial(fn, *args, **keywords)
            return active.heap.register(Store({}, made)).subject
        if isinstance(value, Tensor):
            return lift(value)
        if not isinstance(value, type | ModuleType) and id(value) not in active.heap.stores:
            self.stores[active.heap.register(Attributes(self, source))] = source
        return value

    def store_for(self, source: Source) -> Store:
        """For a container or an object. One that is reached in two ways is one."""
        value = self.value(source)
        if id(value) in self._objects:
            first, store = self._objects[id(value)]
            if first.register != source.register:
                self.check(Op.SAME, source, first.register)
            return store
        self.check(Op.TYPE, source, type(value))
        store = copy_of(self, source) if type(value) in CONTAINERS else Attributes(self, source)
        self._objects[id(value)] = source, store
        self.stores[active.heap.register(store)] = source
        return store

    def _tuple(self, source: Source, is_static: bool) -> Any:
        value = self.value(source)
        if type(value) is slice:
            self.check(Op.TYPE, source, slice)
            parts = [self.load(Op.GETATTR, source, name) for name in ("start", "stop", "step")]
            return slice(*(self.adopt(part, is_static=True) for part in parts))
        if len(value) > _LONGEST_OPEN_TUPLE and all(isinstance(item, CONSTANTS) for item in value):
            return self.expect(source)
        self.check(Op.TYPE, source, type(value))
        self.check(Op.LENGTH, source, len(value))
        items = [self.adopt(self.load(Op.INDEX, source, at), is_static) for at in range(len(value))]
        return tuple_like(type(value), items)

    def _method(self, source: Source) -> Any:
        method = self.value(source)
        self.check(Op.TYPE, source, type(method))
        if isinstance(method, MethodType):
            fn = self.adopt(self.load(Op.GETATTR, source, "__func__"))
            return MethodType(fn, self.adopt(self.load(Op.GETATTR, source, "__self__")))
        name = self.expect(self.load(Op.GETATTR, source, "__name__"))
        return getattr(self.adopt(self.load(Op.GETATTR, source, "__self__")), name)

    def _generator(self, source: Source) -> Stream:
        if self.is_frozen:
            self.has_copied_an_array = True
            return Stream(to_tensor(np.int64(handle_of(self.value(source)))))
        self.check(Op.TYPE, source, type(self.value(source)))
        return Stream(self._fed_handle(source))

    def _fed_handle(self, source: Source) -> Tensor:
        if source.register not in self._handles:
            handle = self._handles[source.register] = from_value(self.root.parameter(INDEX))
            self.feed(self.load(Op.APPLY, source, _handle), handle)
        return self._handles[source.register]

    def handle_for(self, owner: Any) -> Any:
        """For a RandomState or a `random.Random`: its handle if that can be fed, or else itself."""
        source = self.stores.get(active.heap.stores.get(id(owner)))  # type: ignore[arg-type]
        is_plain = type(owner) in (np.random.RandomState, random.Random)
        return self._fed_handle(source) if source and is_plain and not self.is_frozen else owner

    def _number(self, source: Source) -> Any:
        value, path, lessons = self.value(source), source.path, self.lessons
        earlier = lessons.seen.get(path, value)
        lessons.seen[path] = value
        if type(earlier) is type(value) and not is_equal(value, earlier):
            lessons.varying.add(path)
        if self.is_frozen or path not in lessons.varying or path in lessons.fixed:
            return self.expect(source)
        self.check(Op.TYPE, source, type(value))
        return Scalar(self._hidden_parameter(source))

    def _captured_array(self, source: Source) -> Any:
        value = self.value(source)
        if not is_host_array(value):
            self.check(Op.TYPE, source, type(value))
            try:
                source = self.load(Op.APPLY, source, as_numpy)
            except TypeError as error:
                raise Refusal(str(error)) from None
            value = self.value(source)
        if value.dtype.newbyteorder("=") not in ALL_DTYPES:
            self.expect_contents(source)
            return _read_only(value.copy())
        if _never_changes(value):
            self.check(Op.IS, source, value)
            self.check(Op.IS, self.load(Op.APPLY, source, _never_changes), True)
        elif source.path in self.lessons.fixed:
            self.expect_contents(source)
        elif self.is_frozen:
            self.has_copied_an_array = True
        else:
            return self.array(source, self._hidden_parameter(source), len(self._numbers) - 1)
        return self.array(source, to_tensor(value), None)

    def expect_contents(self, source: Source) -> None:
        """Guards all that an array or a library's object holds."""
        try:
            self.expect(self.load(Op.APPLY, source, _fingerprint))
        except (pickle.PickleError, TypeError, AttributeError):
            kind = type(self.value(source)).__name__
            raise Refusal(
                f"there is no telling whether this {kind} has changed since the last call. Compute"
                " what you need of it before the call, or use ab.callback."
            ) from None

    def number_argument(self, source: Source, tensor: Tensor) -> Any:
        """An integer or a bool is specialised on, if Python turns out to need its value."""
        value = self.value(source)
        if source.path in self.lessons.fixed and isinstance(value, int | np.generic):
            return self.expect(source)
        if source.path in self.lessons.fixed and is_host_array(value):
            self.expect_contents(source)
            return Scalar(to_tensor(value))
        if is_exact(tensor.dtype) and isinstance(value, int | np.generic | np.ndarray):
            self.fixable[value_of(tensor)] = source.path
        return Scalar(tensor)

    def array(self, source: Source, tensor: Tensor, parameter: int | None) -> Any:
        """The caller's array in a register, whose elements are `tensor`."""
        value = self.value(source)
        if not tensor.ndim:
            is_writeable = type(value) is np.ndarray
            if type(value) not in (bool, int, float, complex):
                self.check(Op.TYPE if is_writeable else Op.NOT_TYPE, source, np.ndarray)
            if not is_writeable:
                return self.number_argument(source, tensor)
        array = new_array(tensor, functools.cache(lambda: self._order(source)))
        buffer = array.buffer
        buffer.born, buffer.name = OUTSIDE, "an array of the caller's"
        for other in self.arrays if isinstance(value, np.ndarray) else ():
            how = overlap(value, self.value(other.source))
            if how == "wholly":
                self.arrays.append(CallersArray(source, other.buffer, parameter))
                is_same = value is self.value(other.source)
                return other.buffer.subject if is_same else Array(other.buffer)
        for other in self.arrays:
            if overlap(value, self.value(other.source)):
                self._overlap_partly(buffer, other.buffer)
        self.arrays.append(CallersArray(source, buffer, parameter))
        return array

    def _overlap_partly(self, buffer: Buffer, other: Buffer) -> None:
        if other.written_at:
            raise Refusal(
                "this array overlaps in part with another that the call has written to. Pass a"
                " copy, or pass the whole array and take both views inside the function."
            )
        for store in other, *other.links:
            buffer.links[store] = store.links[buffer] = PARTLY

    def _order(self, source: Source) -> Order:
        strides = strides_of(self.value(source))
        self.check(Op.ORDER, source, strides)
        return C_ORDER if strides is None else strides or None

    def is_read_only(self, buffer: Buffer) -> bool:
        arrays = (self.value(each.source) for each in self.arrays if each.buffer is buffer)
        return any(type(x) is np.ndarray and not x.flags.writeable for x in arrays)

    def written_arrays(self) -> list[int]:
        """Their places in `arrays`. An array that was given twice counts once."""
        first = {each.buffer: at for at, each in reversed(list(enumerate(self.arrays)))}
        return sorted(at for buffer, at in first.items() if _is_written(buffer))

    def note_write(self, store: Store, key: Any) -> None:
        if (store in self.stores or store in self.originals) and key is not IDENTITY:
            self.note_change()

    def note_change(self) -> None:
        count = len(self.root.nodes)
        self.first_change = count if self.first_change is None else min(self.first_change, count)

    def is_changed(self) -> bool:
        return bool(self.written_arrays()) or self.has_changed_objects()

    def has_changed_objects(self) -> bool:
        stores: Any = self.stores
        is_restructured = any(isinstance(each, Copy) and each.is_restructured() for each in stores)
        return is_restructured or any(s.changes() for s in stores)

    def guard_aliases(self, changes_objects: bool) -> None:
        """The trace took the caller's objects to be distinct, unless it saw that they were not."""
        if len(self._objects) > 1 and (changes_objects or self.compares_identities):
            places = tuple(source.register for source, _ in self._objects.values())
            self.guards.append(Guard(Op.DISTINCT, -1, places))
        is_shared = len({each.buffer for each in self.arrays}) < len(self.arrays)
        written = None if is_shared or self.compares_identities else self.written_arrays()
        if len(self.arrays) > 1 and written != []:
            found = overlaps([self.value(each.source) for each in self.arrays], written)
            places = tuple(each.source.register for each in self.arrays)
            self.guards.append(Guard(Op.OVERLAPS, -1, (places, written, found)))

    def guard_function(self, fn: FunctionType) -> Callable[[str], Any]:
        """Gives the function that reads one of its attributes, such as `__defaults__`."""
        source = self.constant(fn)
        if (Op.GETATTR, source.register, (str, "__code__")) not in self._loaded:
            self.check(Op.IS, self.load(Op.GETATTR, source, "__code__"), fn.__code__)
        return lambda name: self.adopt(self.load(Op.GETATTR, source, name))


def _is_written(buffer: Buffer) -> bool:
    """One that only overlaps another of the caller's arrays gets that one's writes by itself."""
    elements = buffer.get(ELEMENTS)
    if isinstance(elements, Unusable) and not buffer.needs_writing_back:
        return False
    return elements is not buffer.model


def _handle(generator: Any) -> np.int64:
    return np.int64(handle_of(generator))


def _is_bound(method: Any) -> bool:
    return not isinstance(method.__self__, ModuleType | type | np.ufunc | None)


def _may_vary(value: Any) -> bool:
    if type(value) is int:
        return -(2**63) <= value < 2**63
    return type(value) in (float, complex) or (
        isinstance(value, np.generic) and value.dtype in ALL_DTYPES
    )


def _never_changes(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        if array.flags.writeable:
            return False
        array = array.base
    return array is None or isinstance(array, bytes)


def _read_only(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    array.flags.writeable = False
    return array


def _fingerprint(value: Any) -> bytes:
    if is_sparse(value):  # it notes this when first asked, which would look like a change
        getattr(value, "has_canonical_format", None)
    return hashlib.sha256(pickle.dumps(value)).digest()
