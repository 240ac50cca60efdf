"""`function`: tracing a Python function once for each kind of arguments, and running the result."""

from __future__ import annotations

import functools
import inspect
import threading
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, overload

import numpy as np

from anabranch.frontend.capture import capture
from anabranch.frontend.computation import Computation, TensorSpec, check_engine, fit_argument
from anabranch.frontend.repeating import repeater
from anabranch.ir.types import TensorType
from anabranch.ops import tree
from anabranch.ops.control import flatten_operands
from anabranch.ops.devices import placed_on
from anabranch.ops.operators import Operators
from anabranch.ops.packing import pack_lists
from anabranch.ops.recording import name_the_line, recording
from anabranch.ops.staging import to_operand, trace_program
from anabranch.ops.tensor import Tensor, to_dtype, to_tensor, with_weakness
from anabranch.ops.tracing import context, scope_for

_CACHED_COMPUTATIONS = 128
_REPEATED_CALLS = 6


@overload
def function(fn: Callable[..., Any], **options: Any) -> Function: ...
@overload
def function(fn: None = None, **options: Any) -> Callable[[Callable[..., Any]], Function]: ...
def function(  # type: ignore[misc]
    fn: Callable[..., Any] | None = None,
    *,
    input_signature: Sequence[Any] | None = None,
    static_argnames: str | Sequence[str] = (),
    engine: str = "native",
) -> Any:
    """Compiles `fn` once for each structure, types and shapes of its arguments.

    Captured arrays and numbers are copied when it is traced: only arguments and Variables stay
    live. With an `input_signature` of `TensorSpec`s it compiles once. Arguments named in
    `static_argnames` stay Python values, and each new one compiles again.
    """
    check_engine(engine)
    if fn is None:
        return lambda fn: Function(fn, input_signature, static_argnames, engine)
    return Function(fn, input_signature, static_argnames, engine)


class _Identity:
    """An argument that is told apart from others by which object it is."""

    def __init__(self, item: Any) -> None:
        self.item = item

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.item is self.item


def _is_reference(leaf: Any) -> bool:
    """A Variable is passed as itself, so that the function can assign to it."""
    return isinstance(leaf, Operators) and not isinstance(leaf, Tensor)


def _static_key(value: Any) -> Any:
    """Tells apart values that are equal but trace differently, such as 1, 1.0 and True."""
    if isinstance(value, tuple):
        return type(value), tuple(map(_static_key, value))
    return type(value), repr(value) if isinstance(value, float) else value


class Function:
    """A Python function that compiles when it is called."""

    def __init__(
        self,
        fn: Callable[..., Any],
        input_signature: Sequence[Any] | None = None,
        static_argnames: str | Sequence[str] = (),
        engine: str = "native",
    ) -> None:
        if not callable(fn):
            raise TypeError(f"ab.function needs a function, found {type(fn).__name__}")
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._name = getattr(fn, "__name__", type(fn).__name__)
        self._engine = engine
        self._signature = inspect.signature(fn)
        self._static = {static_argnames} if isinstance(static_argnames, str) else {*static_argnames}
        if unknown := self._static - set(self._signature.parameters):
            raise ValueError(f"{self._name} has no parameter {min(unknown)!r} to make static")
        self._specs = None if input_signature is None else _checked_specs(input_signature)
        self._computations: dict[Hashable, Computation] = {}
        self._lock = threading.RLock()
        self._repeats: tuple[Callable[..., Any], ...] = ()
        self._is_method = False

    def __set_name__(self, owner: type, name: str) -> None:
        self._is_method = True

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _BoundFunction(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if recording.recorder is not None:
            return recording.recorder.record(self, args, kwargs)
        if not kwargs and context.scope is None and context.device is None:
            for repeat in self._repeats:
                result = repeat(*args)
                if result is not NotImplemented:
                    return result
        try:
            call = _Call(self, args, kwargs)
            with scope_for(call.leaves) as scope:
                if scope is not None:
                    return call.inline()
            arrays = [_argument_array(leaf) for leaf in call.leaves]
            computation = self._computation(call, arrays)
            if self._engine == "native" and not kwargs and context.device is None:
                self._remember(call, computation, args)
            return computation._run(arrays)
        except (TypeError, ValueError) as error:
            name_the_line(error)
            raise

    def _remember(self, call: _Call, computation: Computation, args: tuple[Any, ...]) -> None:
        """Lets the next call like this one go straight to native code."""
        if computation._is_distributed:
            return
        if computation._repeat is None:
            fixed = {at: args[at] for at, name in enumerate(call.arguments) if name in call.static}
            given = [arg for at, arg in enumerate(args) if at not in fixed]
            if call.references or len(tree.leaves(given)) != len(call.leaves):
                return
            weak = [None if call.specs else _is_weak(leaf) for leaf in call.leaves]
            computation._repeat = repeater(computation, args, fixed, weak)
        others = (repeat for repeat in self._repeats if repeat is not computation._repeat)
        self._repeats = (computation._repeat, *others)[:_REPEATED_CALLS]

    def trace(self, *args: Any, **kwargs: Any) -> Computation:
        """The program for these arguments. A `TensorSpec` may stand for any of them."""
        if self._specs is not None and not kwargs and len(args) == self._is_method:
            args += tuple(self._specs)
        call = _Call(self, args, kwargs)
        leaves = [leaf if isinstance(leaf, TensorSpec) else to_tensor(leaf) for leaf in call.leaves]
        return self._computation(call, leaves)

    def _computation(self, call: _Call, leaves: Sequence[Any]) -> Computation:
        specs = call.specs or leaves
        kinds = tuple(
            (spec.dtype, spec.shape, call.specs is None and _is_weak(leaf))
            for spec, leaf in zip(specs, call.leaves, strict=True)
        )
        key = call.key, kinds, context.device
        with self._lock:
            computation = self._computations.pop(key, None)
            if computation is None or not computation._fits_variables():
                computation = self._trace(call, kinds)
            self._computations[key] = computation  # now the most recently used
            if len(self._computations) > _CACHED_COMPUTATIONS:
                del self._computations[next(iter(self._computations))]
        return computation

    def _trace(self, call: _Call, kinds: Sequence[tuple[Any, Any, bool]]) -> Computation:
        results: list[Any] = []
        structure, device = tree.LEAF, context.device

        def flat(params: list[Tensor]) -> list[Any]:
            nonlocal results, structure
            weak = [with_weakness(p, kind[2]) for p, kind in zip(params, kinds, strict=True)]
            with placed_on(device):
                results, structure = flatten_operands(pack_lists(call.invoke(weak)))
            return results

        program = trace_program(flat, [TensorType(dtype, shape) for dtype, shape, _ in kinds])
        weak_results = [result._weak for result in results]
        return Computation(
            self._name,
            program,
            call.parameters(),
            structure,
            weak_results,
            self._engine,
            call.binder(),
        )

    def __repr__(self) -> str:
        return f"<anabranch function {self._name}>"

    def __reduce__(self) -> Any:
        """By name if it is a module's decorated function, and else by the function it wraps."""
        module = inspect.getmodule(self._fn)
        if getattr(module, self._name, None) is self:
            return self._name
        return Function, (self._fn, self._specs, tuple(self._static), self._engine)


class _BoundFunction:
    """A Function that is a method, with its instance."""

    def __init__(self, function: Function, instance: Any) -> None:
        self.__wrapped__ = types.MethodType(function._fn, instance)
        self._function = function
        self._instance = instance

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._instance, *args, **kwargs)

    def trace(self, *args: Any, **kwargs: Any) -> Computation:
        return self._function.trace(self._instance, *args, **kwargs)


def _checked_specs(input_signature: Any) -> tuple[Any, ...]:
    if not isinstance(input_signature, list | tuple) or not all(
        isinstance(leaf, TensorSpec) for leaf in tree.leaves(input_signature)
    ):
        raise TypeError("input_signature must be a list with a TensorSpec for each argument")
    return tuple(input_signature)


def _is_weak(leaf: Any) -> bool:
    if isinstance(leaf, Tensor):
        return leaf._weak
    return isinstance(leaf, int | float) and not isinstance(leaf, np.generic)


def _argument_array(leaf: Any) -> np.ndarray[Any, Any]:
    """An argument as engines take it. Engines never write to one, so it need not be copied."""
    if type(leaf) is np.ndarray:
        return np.require(leaf, to_dtype(leaf.dtype), ["C", "A"])
    return np.require(to_tensor(leaf)._concrete("run a function on it"), requirements=["C", "A"])


class _Call:
    """The arguments of one call, split into tensors and what is fixed when tracing."""

    def __init__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function = function
        try:
            self.arguments = function._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{function._name}(): {error}") from None
        self.static = {name: self.arguments[name] for name in function._static & {*self.arguments}}
        keys: list[Hashable] = [
            (name, _static_key(self.static[name])) for name in sorted(self.static)
        ]
        try:
            hash(tuple(keys))
        except TypeError:
            raise TypeError(f"the static arguments of {function._name} must be hashable") from None
        names = [name for name in self.arguments if name not in self.static]
        if function._is_method and names and tree.flatten(args[0])[1].kind in ("leaf", "static"):
            self.static[names.pop(0)] = args[0]
            keys.append(_Identity(args[0]))
        self.names = names
        values = tuple(self.arguments[name] for name in names)
        self.specs: list[TensorSpec] | None = None
        if function._specs is not None:
            values = self._fit(values, function._specs)
        found, self.structure = tree.flatten(values if context.scope else pack_lists(values))
        self.references = {at: leaf for at, leaf in enumerate(found) if _is_reference(leaf)}
        self.leaves = [leaf for at, leaf in enumerate(found) if at not in self.references]
        keys += [(at, _Identity(leaf)) for at, leaf in self.references.items()]
        self.key = tuple(names), self.structure, tuple(keys), tree.written_orders(self.structure)

    def _fit(self, values: tuple[Any, ...], specs: tuple[Any, ...]) -> tuple[Any, ...]:
        name = self.function._name
        parameters = self.function._signature.parameters
        gathers = (
            bool(values) and parameters[self.names[-1]].kind is inspect.Parameter.VAR_POSITIONAL
        )
        spread = (*values[:-1], *values[-1]) if gathers else values
        if len(spread) != len(specs):
            raise TypeError(f"{name} has an input_signature of {len(specs)}, not {len(spread)}")
        labels = [
            *self.names[: len(values) - gathers],
            *map("argument {}".format, range(len(spread))),
        ]

        def fit(label: str, spec: TensorSpec, value: Any) -> Any:
            if isinstance(value, TensorSpec):
                return spec
            expected = TensorType(spec.dtype, spec.shape)
            return fit_argument(value, expected, f"{label} of {name}")

        fitted = [
            fit(label, spec, value)
            if isinstance(spec, TensorSpec)
            else tree.map(functools.partial(fit, label), spec, value)
            for label, spec, value in zip(labels, specs, spread, strict=False)
        ]
        self.specs = tree.leaves(specs)
        fixed = len(values) - 1
        return (*fitted[:fixed], tuple(fitted[fixed:])) if gathers else tuple(fitted)

    def invoke(self, leaves: Sequence[Any]) -> Any:
        """Calls the Python function with `leaves` in place of the tensor arguments."""
        leaves = list(leaves)
        for at, reference in self.references.items():
            leaves.insert(at, reference)
        values = dict(zip(self.names, tree.unflatten(self.structure, leaves), strict=True))
        arguments = {name: (values | self.static)[name] for name in self.arguments}
        bound = inspect.BoundArguments(self.function._signature, arguments)  # type: ignore[arg-type]
        return capture(self.function._fn)(*bound.args, **bound.kwargs)

    def inline(self) -> Any:
        return tree.map(to_operand, self.invoke([to_operand(leaf) for leaf in self.leaves]))

    def parameters(self) -> list[tuple[str, tree.Structure]]:
        if self.references:
            return [("argument", tree.flatten(self.leaves)[1])]
        return list(zip(self.names, self.structure.children, strict=True))

    def binder(self) -> Callable[..., tuple[Any, ...]]:
        """Lets a Computation be called as its function is, with the same static arguments."""
        options = self.function._fn, self.function._specs, tuple(self.function._static)
        is_method, key = self.function._is_method, self.key
        instance = tuple(item.item for item in key[2] if isinstance(item, _Identity))

        def bind_arguments(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
            function = Function(*options)  # not the first one, which would keep us alive
            function._is_method = is_method
            call = _Call(function, instance + args, kwargs)
            if call.key[0] != key[0] or call.key[2] != key[2]:
                raise TypeError(f"{function._name} was traced for other static arguments")
            return (
                (call.leaves,) if call.references else tree.unflatten(call.structure, call.leaves)
            )

        return bind_arguments
