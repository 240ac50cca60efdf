"""`function`: tracing a Python function once for each kind of arguments, and running the result."""

from __future__ import annotations

import copy
import functools
import gc
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from anabranch.api.arguments import Arguments
from anabranch.api.computation import Computation, TensorSpec, check_engine
from anabranch.api.dispatch import repeater
from anabranch.arrays.control import flatten_operands
from anabranch.arrays.devices import ANY_XLA_DEVICE, placed_on
from anabranch.arrays.packing import pack_lists
from anabranch.capture import shorten_traceback
from anabranch.distributed.resident import Resident
from anabranch.ir.types import TensorType
from anabranch.support import tree
from anabranch.support.caching import LruCache
from anabranch.tracing.operators import Operators
from anabranch.tracing.recording import name_the_line, recording
from anabranch.tracing.scopes import context, scope_for
from anabranch.tracing.staging import trace_program
from anabranch.tracing.tensor import Tensor, to_dtype, to_tensor, with_weakness

_CACHED_COMPUTATIONS = 128
_REPEATED_CALLS = 6
_GATHERING = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD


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
    fastmath: bool = False,
) -> Any:
    """Compiles `fn` once for each structure, types and shapes of its arguments.

    Captured arrays and numbers are copied when it is traced: only arguments and Variables stay
    live. With an `input_signature` of `TensorSpec`s it compiles once. Arguments named in
    `static_argnames` stay Python values, and each new one compiles again. `fastmath` lets
    arithmetic round differently from NumPy's, for speed.
    """
    check_engine(engine)
    if fn is None:
        return lambda fn: Function(fn, input_signature, static_argnames, engine, fastmath)
    return Function(fn, input_signature, static_argnames, engine, fastmath)


def _signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(fn)
    except ValueError:  # some built-in functions declare no parameters
        return inspect.signature(lambda *args, **kwargs: None)


class Function:
    """A Python function that compiles when it is called."""

    def __init__(
        self,
        fn: Callable[..., Any],
        input_signature: Sequence[Any] | None = None,
        static_argnames: str | Sequence[str] = (),
        engine: str = "native",
        fastmath: bool = False,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"ab.function needs a function, found {type(fn).__name__}")
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._name = getattr(fn, "__name__", type(fn).__name__)
        self._engine, self._fastmath = engine, fastmath
        self._signature = _signature_of(fn)
        self._static = {static_argnames} if isinstance(static_argnames, str) else {*static_argnames}
        if unknown := self._static - set(self._signature.parameters):
            raise ValueError(f"{self._name} has no parameter {min(unknown)!r} to make static")
        self._specs = None if input_signature is None else _checked_specs(input_signature)
        self._computations = LruCache[Computation](_CACHED_COMPUTATIONS)
        self._repeats: tuple[Callable[..., Any], ...] = ()
        self._keyword_repeats: dict[tuple[str, ...], tuple[Callable[..., Any], ...]] = {}
        self._is_method = next(iter(self._signature.parameters), None) == "self"
        self._keeps_keywords = tells_keywords_apart(fn)

    def __set_name__(self, owner: type, name: str) -> None:
        self._is_method = True

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _BoundFunction(self, instance)

    def _has_instance(self, args: tuple[Any, ...]) -> bool:
        """Whether the first argument is a method's `self`, whose attributes count as captured.

        A dataclass or a named tuple is an argument like any other, unless there is a signature.
        """
        if not (self._is_method and args):
            return False
        if isinstance(args[0], np.ndarray | np.generic | Operators | int | float):
            return False
        kind = tree.flatten(args[0])[1].kind
        if self._specs is not None and kind not in (tuple, list, dict):
            return True
        return kind in ("leaf", "static")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if recording.recorder is not None:
            return recording.recorder.record(self, args, kwargs)
        if context.scope is None and context.device is None:
            repeats, given = self._repeats, args
            if kwargs:
                repeats = self._keyword_repeats.get(tuple(kwargs), ())
                given = (*args, *kwargs.values())
            for repeat in repeats:
                result = repeat(*given)
                if result is not NotImplemented:
                    return result
        try:
            call = Arguments(self, args, kwargs)
            with scope_for(call.leaves) as scope:
                if scope is not None:
                    return call.inline()
            arrays = call.converted(_argument_array)
            computation = self._computation(call, arrays)
            if self._engine == "native" and context.device is None:
                self._remember(call, computation, args, kwargs)
            return computation._run(arrays)
        except Exception as error:
            if isinstance(error, TypeError | ValueError):
                name_the_line(error)
            if context.scope is None:
                shorten_traceback(error)
            raise

    def _remember(
        self,
        call: Arguments,
        computation: Computation,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        """Lets the next call like this one go straight to native code."""
        if computation._is_distributed:
            return
        names, args = list(call.arguments), (*args, *kwargs.values())
        if any(map(self._gathers, names)):
            if kwargs or any(map(self._gathers, call.static)):
                return
        elif len(names) != len(args) or names[len(names) - len(kwargs) :] != list(kwargs):
            return
        if computation._repeat is None:
            static = {at for at, name in enumerate(names) if name in call.static}
            given = tree.leaves([arg for at, arg in enumerate(args) if at not in static])
            if len(given) != len(call.leaves) + len(call.references):
                return
            weak = [None if call.specs else _is_weak(leaf) for leaf in call.leaves]
            computation._repeat = repeater(computation, args, static, call.has_instance, weak)
        earlier = self._keyword_repeats.get(tuple(kwargs), ()) if kwargs else self._repeats
        others = (repeat for repeat in earlier if repeat is not computation._repeat)
        repeats = (computation._repeat, *others)[:_REPEATED_CALLS]
        if kwargs:
            self._keyword_repeats[tuple(kwargs)] = repeats
        else:
            self._repeats = repeats

    def _gathers(self, name: str) -> bool:
        """Whether a parameter is `*args` or `**kwargs`."""
        return self._signature.parameters[name].kind in _GATHERING

    def trace(self, /, *args: Any, **kwargs: Any) -> Computation:
        """The program for these arguments. A `TensorSpec` may stand for any of them."""
        if self._specs is not None and not kwargs and len(args) == self._has_instance(args):
            args += tuple(self._specs)
        call = Arguments(self, args, kwargs)
        leaves = call.converted(lambda x: x if isinstance(x, TensorSpec) else to_tensor(x))
        return self._computation(call, leaves)

    def _computation(self, call: Arguments, leaves: Sequence[Any]) -> Computation:
        specs = call.specs or leaves
        kinds = tuple(
            (spec.dtype, spec.shape, call.specs is None and _is_weak(leaf))
            for spec, leaf in zip(specs, call.leaves, strict=True)
        )
        key = call.key, kinds, context.device
        with self._computations.lock:
            computation = self._computations.get(key)
            if computation is None or not computation._fits_variables():
                computation = self._trace(call, kinds)
                forget = functools.partial(_forget_the_dead, weakref.ref(self))
                computation._watches = [each.watch(forget) for _, each in call.key.identities]
                self._computations.put(key, computation)
        return computation

    def _trace(self, call: Arguments, kinds: Sequence[tuple[Any, Any, bool]]) -> Computation:
        results: list[Any] = []
        structure, device, assumes_a_cpu = tree.LEAF, context.device, False
        inputs = [TensorType(dtype, shape) for dtype, shape, _ in kinds]

        def invoke(params: list[Tensor]) -> tuple[list[Any], tree.Structure]:
            pairs = zip(params, kinds, strict=True)
            weak = [with_weakness(param, kind[2]) for param, kind in pairs]
            with placed_on(device):
                return flatten_operands(pack_lists(call.invoke(weak)))

        def flat(params: list[Tensor]) -> list[Any]:
            nonlocal results, structure, assumes_a_cpu
            results, structure = invoke(params)
            assumes_a_cpu = context.scope is not None and context.scope.assumes_a_cpu
            if _keeps_a_variable():
                # A later call might find it there, as after `if self.v is None: self.v = ...`.
                # Another trace shows that, by refusing a variable that is not its own.
                trace_program(lambda params: invoke(params)[0], inputs)
            return results

        program = trace_program(flat, inputs)
        weak_results = [result._weak for result in results]

        def trace_for_xla() -> Computation:
            with placed_on(ANY_XLA_DEVICE):
                return self._trace(call, kinds)

        return Computation(
            self._name,
            program,
            call.parameters(),
            structure,
            weak_results,
            self._engine,
            call.binder(),
            trace_for_xla if assumes_a_cpu else None,
            self._fastmath,
        )

    def _without_programs(self) -> Function:
        """A copy that a Computation can hold without making a cycle, which would delay freeing."""
        bare = Function(self._fn, self._specs, tuple(self._static), self._engine, self._fastmath)
        bare._is_method, bare._keeps_keywords = self._is_method, self._keeps_keywords
        return bare

    def __repr__(self) -> str:
        return f"<anabranch function {self._name}>"

    def __reduce__(self) -> Any:
        """By name if it decorates a function or a method, and else by the function it wraps."""
        options = self._specs, tuple(self._static), self._engine, self._fastmath
        return global_name(self) or (Function, (self._fn, *options))


def _forget_the_dead(owner: Callable[[], Function | None], _: Any) -> None:
    """Drops the programs for instances and Variables that are gone. It may run at any moment."""
    if (function := owner()) is not None:
        function._repeats, function._keyword_repeats = (), {}
        function._computations.discard(
            lambda key: any(x.item() is None for _, x in key[0].identities)
        )


def function_behind(fn: Any) -> Any:
    """The Function of a bound method, and anything else as it is."""
    return fn._function if isinstance(fn, _BoundFunction) else fn


def tells_keywords_apart(fn: Any) -> bool:
    """Whether it matters to `fn` which arguments are given by name, as it does to `vmap`."""
    owner = function_behind(fn.func if isinstance(fn, functools.partial) else fn)
    return isinstance(owner, Function) and owner._keeps_keywords


def global_name(wrapper: Any) -> str | None:
    """Where its module holds `wrapper`, if that has taken the place of the function it wraps."""
    path, found = getattr(wrapper, "__qualname__", ""), sys.modules.get(wrapper.__module__)
    for name in path.split("."):
        found = getattr(found, name, None)
    return path if found is wrapper else None


def _keeps_a_variable() -> bool:
    """Whether a variable that the program being traced has made is still held somewhere."""
    assert context.scope is not None
    made = context.scope.variables
    if any(variable() is not None for variable in made):
        gc.collect()
    return any(variable() is not None for variable in made)


class _BoundFunction:
    """A Function that is a method, with its instance."""

    def __init__(self, function: Function, instance: Any) -> None:
        function._is_method = True
        self._function = function
        self._instance = instance
        self.__doc__ = function.__doc__

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return types.MethodType(self._function._fn, self._instance)

    @property
    def __name__(self) -> str:
        return self._function._name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._instance, *args, **kwargs)

    def trace(self, /, *args: Any, **kwargs: Any) -> Computation:
        """The program for these arguments, which is called without the instance too."""
        computation = copy.copy(self._function.trace(self._instance, *args, **kwargs))
        assert computation._bind_arguments is not None
        computation._bind_arguments = functools.partial(computation._bind_arguments, self._instance)
        return computation

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BoundFunction) and other.__wrapped__ == self.__wrapped__

    def __hash__(self) -> int:
        return hash((self._function._fn, id(self._instance)))

    def __repr__(self) -> str:
        return f"<anabranch method {self.__name__}>"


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
    if isinstance(leaf, Resident):
        return leaf._buffer
    if type(leaf) is np.ndarray:
        return np.require(leaf, to_dtype(leaf.dtype), ["C", "A"])
    return np.require(to_tensor(leaf)._concrete("run a function on it"), requirements=["C", "A"])
