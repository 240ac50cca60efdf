"""`function`: tracing a Python function once for each kind of call, and running the result."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, overload

from anabranch.api.arguments import Arguments, Parameters, binder
from anabranch.api.compiled_call import CompiledCall, engine_array
from anabranch.api.computation import Computation, Source, TensorSpec, check_engine
from anabranch.api.keys import Identity
from anabranch.api.tracing import Kind, Traced, trace_alone, trace_for_running
from anabranch.arrays.devices import ANY_XLA_DEVICE, placed_on
from anabranch.arrays.host import is_foreign_array
from anabranch.arrays.resident import as_resident
from anabranch.capture.calls import TakesTracedValues
from anabranch.capture.constants import Lessons
from anabranch.capture.guards import Op, run_guards, strides_of
from anabranch.capture.heap import active
from anabranch.capture.objects import lower, with_same_arrays
from anabranch.capture.session import capture
from anabranch.capture.tracebacks import shorten_traceback
from anabranch.passes.float_checks import NAN, add_float_checks, numpys_hazards
from anabranch.support import tree
from anabranch.support.caching import LruCache
from anabranch.support.errstate import raised_errors
from anabranch.support.signatures import signature_of
from anabranch.tracing.recording import name_the_line, recording
from anabranch.tracing.scopes import context, scope_for
from anabranch.tracing.tensor import is_weak, to_tensor

_CACHED_KINDS_OF_CALL = 128
_PROGRAMS_FOR_ONE_KIND = 64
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
    fastmath: bool = False,
    check_nans: bool = False,
) -> Any:
    """Compiles `fn` once for each structure, types and shapes of its arguments.

    It returns what `fn` returns and changes what `fn` changes, or else raises UnsupportedError.
    With an `input_signature` of `TensorSpec`s it compiles once. Arguments named in
    `static_argnames` stay Python values, and each new one compiles again. `fastmath` lets
    arithmetic round differently from NumPy's, for speed. With `check_nans`, the first op that
    makes a NaN raises a FloatingPointError.
    """
    options = input_signature, static_argnames, check_engine(engine), fastmath, check_nans
    if fn is None:
        return lambda fn: Function(fn, *options)
    return Function(fn, *options)


def _declared_signature(fn: Callable[..., Any]) -> inspect.Signature:
    try:
        return signature_of(fn)
    except ValueError:  # some built-in functions declare no parameters
        return inspect.signature(lambda *args, **kwargs: None)


@dataclasses.dataclass
class _Programs:
    """Those for one kind of arguments, which their guards tell apart. The last used comes first."""

    lessons: Lessons = dataclasses.field(default_factory=Lessons)
    calls: list[CompiledCall] = dataclasses.field(default_factory=list)


class Function(TakesTracedValues):
    """A Python function that compiles when it is called."""

    def __init__(
        self,
        fn: Callable[..., Any],
        input_signature: Sequence[Any] | None = None,
        static_argnames: str | Sequence[str] = (),
        engine: str = "native",
        fastmath: bool = False,
        check_nans: bool = False,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"ab.function needs a function, found {type(fn).__name__}")
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._engine, self._fastmath = fn, engine, fastmath
        self._check_nans = check_nans
        name, signature = getattr(fn, "__name__", type(fn).__name__), _declared_signature(fn)
        static = frozenset(
            [static_argnames] if isinstance(static_argnames, str) else static_argnames
        )
        if unknown := static - set(signature.parameters):
            raise ValueError(f"{name} has no parameter {min(unknown)!r} to make static")
        specs = None if input_signature is None else _checked_specs(input_signature)
        is_method = next(iter(signature.parameters), None) == "self"
        self._parameters = Parameters(
            name, signature, static, specs, is_method, tells_keywords_apart(fn)
        )
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._programs = LruCache[_Programs](_CACHED_KINDS_OF_CALL)
        self._computations = LruCache[tuple[Computation, list[Any]]](_CACHED_KINDS_OF_CALL)
        # By the number of positional arguments, or by that and a tuple of the names of the others.
        self._repeats: dict[Any, tuple[Callable[..., Any], ...]] = {}

    def __set_name__(self, owner: type, name: str) -> None:
        self._parameters.is_method = True

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        self._parameters.is_method = True
        bound = _BoundFunction()
        bound.__call__ = types.MethodType(self, instance)
        return bound

    def _call_anew(self, /, *args: Any, **kwargs: Any) -> Any:
        """A call that none of the `_repeats` serves."""
        if recording.recorder is not None:
            return recording.recorder.record(self, args, kwargs)
        try:
            if context.scope is not None:
                return capture(self)(*args, **kwargs)
            call = Arguments(self._parameters, args, kwargs)
            with scope_for(call.leaves) as scope:
                if scope is not None:
                    return capture(self)(*args, **kwargs)
            return self._run(call, len(args), kwargs)
        except Exception as error:
            if isinstance(error, TypeError | ValueError):
                name_the_line(error)
            if context.scope is None:
                shorten_traceback(error)
            raise

    __call__ = _call_anew  # until `_remember` puts native code before it

    def _call_in_trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._parameters.specs is not None:
            given = Arguments(dataclasses.replace(self._parameters, specs=None), args, kwargs)
            call = Arguments(self._parameters, lower(args), lower(kwargs))
            originals = {part.label: part.value for part in given.parts()}
            fitted = call.with_leaves(call.leaves)
            pairs = zip(call.parts(), fitted, strict=True)
            args, kwargs = call.assembled(
                [with_same_arrays(originals.get(part.label), value) for part, value in pairs]
            )
        return active.call(active.trace.outside.held(self._fn), args, kwargs)

    def _checked(self, traced: Traced, errors: frozenset[str] = frozenset()) -> Traced:
        """`errors` are the floating-point errors that the caller has told NumPy to raise."""
        hazards = [NAN] * self._check_nans + numpys_hazards(errors, traced.allowed_errors)
        if hazards:
            region = add_float_checks(traced.program.region, hazards)
            traced.program = dataclasses.replace(traced.program, region=region)
        return traced

    def _program_for(self, call: Arguments, arrays: list[Any]) -> tuple[CompiledCall, Any]:
        """What serves this call, with the registers and the captures that its guards found."""
        kinds, parts = _kinds(call, arrays), call.parts()
        values = [part.value for part in parts]
        with self._programs.lock:
            key = call.key, kinds, context.device, (errors := raised_errors())
            programs = self._programs.get(key) or _Programs()
            for compiled in programs.calls:
                if found := compiled.matches(values):
                    break
            else:
                traced = trace_for_running(self._fn, call, kinds, programs.lessons)
                traced = self._checked(traced, errors)
                compiled = CompiledCall(self._parameters.name, traced, self._engine, self._fastmath)
                compiled.computation._runner.expect(arrays)
                compiled.watches = self._watches(call, compiled.guards)
                found = compiled.matches(values)
            if found is None:
                raise RuntimeError("what the function captures changed while it was being traced")
            others = [each for each in programs.calls if each is not compiled]
            programs.calls = [compiled, *others][:_PROGRAMS_FOR_ONE_KIND]
            self._programs.put(key, programs)
        return compiled, found

    def _run(self, call: Arguments, count: int, kwargs: dict[str, Any]) -> Any:
        arrays = call.converted(engine_array)
        compiled, found = self._program_for(call, arrays)
        is_in_order = [part.label for part in call.parts()[count:]] == list(kwargs)
        if is_in_order and self._engine == "native" and context.device is None:
            form = (count, tuple(kwargs)) if kwargs else count
            self._remember(compiled, call, form, found[1])
        return compiled.run(arrays, *found)

    def _remember(self, compiled: CompiledCall, call: Arguments, form: Any, fed: list[Any]) -> None:
        """Lets the next call like this one go straight to native code."""
        from anabranch.api.dispatch import repeater, try_repeats_first  # which loads LLVM

        strided = frozenset(at for at, x in enumerate(fed) if strides_of(x) is not None)
        if strided not in compiled.repeats:
            counts = len(call.parts()), len(call.specs or ())
            compiled.repeats[strided] = repeater(compiled, *counts, strided)
            try_repeats_first(Function, Function._call_anew)
        if (repeat := compiled.repeats[strided]) is not None:
            others = (each for each in self._repeats.get(form, ()) if each is not repeat)
            self._repeats[form] = (repeat, *others)[:_REPEATED_CALLS]

    def _watches(self, call: Arguments, guards: Sequence[Any]) -> list[Any]:
        """For as long as they are kept, the programs of objects that die are dropped."""
        forget = functools.partial(_forget_the_dead, weakref.ref(self))
        held = [guard.operand() for guard in guards if guard.op is Op.IS_REFERENT]
        named = [each for _, each in call.key.references if isinstance(each, Identity)]
        return [each.watch(forget) for each in [*named, *map(Identity, held)]]

    def trace(self, /, *args: Any, **kwargs: Any) -> Computation:
        """The program for these arguments. A `TensorSpec` may stand for any of them."""
        parameters = self._parameters
        if (
            parameters.specs is not None
            and not kwargs
            and len(args) == parameters.has_instance(args)
        ):
            args += parameters.specs
        call = Arguments(parameters, args, kwargs, by_identity=True)
        kinds = _kinds(call, call.converted(_described))
        key = call.key, kinds, context.device
        with self._computations.lock:
            computation, _ = self._computations.get(key) or (None, None)
            if computation is None or not computation._is_current():
                try:
                    computation = self._trace_alone(call, kinds)
                except Exception as error:
                    shorten_traceback(error)
                    raise
                self._computations.put(key, (computation, self._watches(call, ())))
        return computation

    def _trace_alone(self, call: Arguments, kinds: tuple[Kind, ...]) -> Computation:
        traced = self._checked(trace_alone(self._fn, call, kinds))
        guards, is_fixed = traced.guards, not (traced.obstacle or traced.may_go_stale)
        bare, original = self._like(call, kinds), weakref.ref(self)
        samples = [
            x if is_weak(x) else TensorSpec(k.shape, k.dtype)
            for x, k in zip(call.leaves, kinds, strict=True)
        ]
        again, wholes = call.remembered(samples), list(map(Identity, call.wholes()))

        def trace_for_xla() -> Computation:
            args, kwargs = again()
            with placed_on(ANY_XLA_DEVICE):
                return bare.trace(*args, **kwargs)

        source = Source(
            binder(self._parameters, call.key),
            lambda: is_fixed and run_guards(guards, [x.item() for x in wholes]) is not None,
            bare,
            traced.obstacle,
            trace_for_xla if traced.assumes_a_cpu else None,
            lambda: (_traced_again, (original() or bare, *again())),
        )
        fields = call.signature_parts(), traced.structure, traced.weak_results, self._engine
        return Computation(self._parameters.name, traced.program, *fields, source, self._fastmath)

    def _like(self, call: Arguments, kinds: Sequence[Kind]) -> Function:
        """A copy that a Computation can hold without making a cycle, which would delay freeing.

        If the call named types and not values, the copy takes those.
        """
        bare = object.__new__(type(self))
        vars(bare).update(vars(self))
        bare._start_afresh()
        if any(isinstance(leaf, TensorSpec) for leaf in call.leaves) and not call.references:
            values = call.with_samples([TensorSpec(kind.shape, kind.dtype) for kind in kinds])
            specs = [x for x, part in zip(values, call.parts(), strict=True) if part.structure]
            bare._parameters = dataclasses.replace(self._parameters, specs=tuple(specs))
        return bare

    def __repr__(self) -> str:
        return f"<anabranch function {self._parameters.name}>"

    def __reduce__(self) -> Any:
        """By name if it decorates a function or a method, and else by the function it wraps."""
        options = self._parameters.specs, tuple(self._parameters.static), self._engine
        return global_name(self) or (
            Function,
            (self._fn, *options, self._fastmath, self._check_nans),
        )


def _described(leaf: Any) -> Any:
    return leaf if isinstance(leaf, TensorSpec) else to_tensor(as_resident(leaf))


def _kinds(call: Arguments, tensors: Sequence[Any]) -> tuple[Kind, ...]:
    return tuple(
        Kind(
            x.dtype,
            x.shape,
            not call.specs and is_weak(leaf),
            type(leaf) if is_foreign_array(leaf) else None,
        )
        for x, leaf in zip(call.specs or tensors, call.leaves, strict=True)
    )


def _traced_again(function: Function, args: Any, kwargs: dict[str, Any]) -> Computation:
    return function.trace(*args, **kwargs)


def _forget_the_dead(owner: Callable[[], Function | None], _: Any) -> None:
    """Drops the programs for instances and Variables that are gone. It may run at any moment."""
    if (function := owner()) is None:
        return

    def is_stale(key: Any) -> bool:
        named = (each for _, each in key[0].references if isinstance(each, Identity))
        return any(each.item() is None for each in named)

    function._repeats = {}
    function._computations.discard(is_stale)
    function._programs.discard(is_stale)
    for programs in function._programs.values():
        programs.calls = [
            each for each in programs.calls if all(w() is not None for w in each.watches if w)
        ]


def function_behind(fn: Any) -> Any:
    """The Function of a bound method, and anything else as it is."""
    return fn._function if isinstance(fn, _BoundFunction) else fn


def tells_keywords_apart(fn: Any) -> bool:
    """Whether it matters to `fn` which arguments are given by name, as it does to `vmap`."""
    owner = function_behind(fn.func if isinstance(fn, functools.partial) else fn)
    return isinstance(owner, Function) and owner._parameters.keeps_keywords


def global_name(wrapper: Any) -> str | None:
    """Where its module holds `wrapper`, if that has taken the place of the function it wraps."""
    path, found = getattr(wrapper, "__qualname__", ""), sys.modules.get(wrapper.__module__)
    for name in path.split("."):
        found = getattr(found, name, None)
    return path if found is wrapper else None


def _checked_specs(input_signature: Any) -> tuple[Any, ...]:
    if not isinstance(input_signature, list | tuple) or not all(
        isinstance(leaf, TensorSpec) for leaf in tree.leaves(input_signature)
    ):
        raise TypeError("input_signature must be a list with a TensorSpec for each argument")
    return tuple(input_signature)


class _BoundFunction(TakesTracedValues):
    # A Function that is a method, with its instance.
    # Python finds `__call__` in the slot, so no Python code runs on the way to the Function.
    __slots__ = ("__call__", "__weakref__")
    __call__: Any

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self._function.__doc__

    @property
    def _function(self) -> Function:
        return self.__call__.__func__

    @property
    def _instance(self) -> Any:
        return self.__call__.__self__

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return types.MethodType(self._function._fn, self._instance)

    @property
    def __name__(self) -> str:
        return self._function._parameters.name

    def _call_in_trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        instance = active.trace.outside.held(types.MethodType(len, self._instance)).__self__
        return self._function._call_in_trace((instance, *args), kwargs)

    def trace(self, /, *args: Any, **kwargs: Any) -> Computation:
        """The program for these arguments, which is called without the instance too."""
        traced = self._function.trace(self._instance, *args, **kwargs)
        source, computation = traced._source, object.__new__(Computation)
        assert source is not None
        vars(computation).update(vars(traced))
        computation._source = source._replace(
            bind=functools.partial(source.bind, self._instance),
            function=Function.__get__(source.function, self._instance),  # type: ignore[arg-type]
            remade=lambda: (_traced_again, (self, args, kwargs)),
        )
        return computation

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BoundFunction) and other.__wrapped__ == self.__wrapped__

    def __reduce__(self) -> Any:
        return Function.__get__, (self._function, self._instance)

    def __hash__(self) -> int:
        return hash((self._function._fn, id(self._instance)))

    def __repr__(self) -> str:
        return f"<anabranch method {self.__name__}>"
