"""Python's effects, which happen on each run where control reaches them: prints, logs, bars."""

from __future__ import annotations

import ast
import contextlib
import functools
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

from anabranch.arrays import effects
from anabranch.arrays.callbacks import stage_callback
from anabranch.capture.aliasing import expect_no_write
from anabranch.capture.errors import Refusal
from anabranch.capture.frames import Closure
from anabranch.capture.heap import OUTSIDE, active
from anabranch.capture.iterables import Items, items_of, iterate
from anabranch.capture.libraries import is_library, is_plain_class, module_of, name_of
from anabranch.capture.objects import arrays_in, born, inside, is_mutable, store_of
from anabranch.capture.overlays import SequenceCopy
from anabranch.capture.packer import Packer
from anabranch.capture.reach import Reach
from anabranch.capture.recipes import Late, Recipe, Run, Use
from anabranch.capture.text import Text, formatted, joined
from anabranch.capture.values import Array, Scalar, as_python_number
from anabranch.ir.primitive import locate
from anabranch.ir.types import FLOAT64, TensorType
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.scopes import current_origin
from anabranch.tracing.tensor import with_weakness


def call_later(
    fn: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    is_read_only: bool = False,
    results: tuple[TensorType, ...] = (),
    keep: Callable[[Any], None] | None = None,
) -> list[Any]:
    """Calls `fn` when the program gets here, with copies of the arguments as they are then."""
    name, origin = active.trace.call_text(name_of(fn)), current_origin()
    packer, at_its_line = Packer(Use.SHOWN), _caller(origin)
    callee, given = packer.pack(fn), packer.pack((args, tuple(kwargs.items())))
    watched = (
        [] if is_read_only else [packer.pack(x) for x in (*args, *kwargs.values()) if _is_data(x)]
    )

    def call(*arrays: Any) -> list[Any]:
        run = Run(arrays)
        positional, named = given(run)
        with _unchanged(lambda: [each(run) for each in watched], name, origin):
            result = at_its_line(callee(run), positional, dict(named))
        if keep:
            keep(result)
        return [result]

    return stage_callback(call, packer.outputs, results, name)


def _caller(origin: str) -> Callable[..., Any]:
    """Makes a call from a frame at the user's line, which logs and tracebacks then name."""
    filename, _, line = origin.rpartition(":")
    frame = active.trace.frames[-1] if active.trace.frames else None
    code = (lambda fn, args, kwargs: fn(*args, **kwargs)).__code__
    if frame is None or not line.isdecimal():
        return FunctionType(code, {})
    name = getattr(frame.definition, "name", "<lambda>")
    code = code.replace(co_filename=filename, co_firstlineno=int(line), co_name=name)
    return FunctionType(code, frame.globals)


def enclosing(fn: Any) -> tuple[Callable[[Any, Any], Any], list[Any]]:
    """For `ab.callback`: what calls `fn` at run time, given these tensors and its arguments."""
    packer, origin = Packer(Use.ENCLOSED), current_origin()
    recipe = packer.pack(fn)
    held = fn.enclosed().values() if isinstance(fn, Closure) else ()
    stores = [active.heap.stores.get(id(each)) for each in held]
    own = [
        x
        for x, s in zip(held, stores, strict=True)
        if _is_data(x) and not (s and s.born == OUTSIDE)
    ]
    watched = [packer.pack(each) for each in own]
    reach = _reach_of(fn, origin)
    active.trace.reaches.append(reach)

    def call(arrays: Any, args: Any) -> Any:
        run = Run(arrays)
        copies = _unchanged(lambda: [each(run) for each in watched], "the callback", origin)
        with copies, reach.unchanged():
            return recipe(run)(*args)

    return call, packer.outputs


def _reach_of(fn: Any, origin: str) -> Reach:
    """It starts from the caller's own objects, where the trace holds copies."""
    outside, names = active.trace.outside, set()
    roots: list[Any] = []
    pending, seen = [fn], set()
    while pending:
        if id(item := pending.pop()) in seen:
            continue
        seen.add(id(item))
        store = active.heap.stores.get(id(item))
        if isinstance(item, Closure):
            nodes = ast.walk(item.definition)
            names |= {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes}
            pending += item.enclosed().values()
            roots += map(item.frame.globals.get, item.definition.names.free)
            roots.append(FunctionType((lambda: None).__code__, item.frame.globals))
        elif store in outside.stores:
            roots.append(outside.value(outside.stores[store]))
        elif isinstance(item, MethodType):
            pending += item.__self__, item.__func__
        elif isinstance(item, functools.partial):
            pending += item.func, *item.args, *item.keywords.values()
        elif isinstance(item, FunctionType):
            roots.append(item)
    return Reach(origin, roots, names)


@contextlib.contextmanager
def _unchanged(copies: Callable[[], list[Any]], name: str, origin: str) -> Iterator[None]:
    """Python gets copies of the trace's arrays and containers, so a change to one would be lost."""
    before = pickle.dumps(copies())
    yield
    if pickle.dumps(copies()) != before:
        message = f"{name} changed an array or a container of the compiled code, which cannot see"
        raise UnsupportedError(
            locate(f"{message} that. Return the value from ab.callback.", origin)
        )


def _is_data(value: Any) -> bool:
    return bool(isinstance(value, list | dict | set) or arrays_in(value))


def call_opaque(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """For a call whose result is not used, and of which nothing is known."""
    for item in inside((getattr(fn, "__self__", None), args, tuple(kwargs.values()))):
        is_own_code = isinstance(item, Closure) or (
            callable(item) and not is_library(module_of(item))
        )
        is_iterator = isinstance(item, Iterator) and store_of(item).born != OUTSIDE
        if is_plain_class(type(item)) or is_own_code or is_iterator:
            raise Refusal(
                f"{active.trace.call_text(name_of(fn))} is not compiled, and may change the"
                f" {type(item).__name__} that it is given. Give it arrays, or use ab.callback."
            )
        if id(item) in active.heap.stores and not _is_data(item):
            active.trace.changed_objects[id(item)] = item
    call_later(fn, args, kwargs)


def print_(
    *values: Any, sep: Any = None, end: Any = None, file: Any = None, flush: Any = False
) -> None:
    pieces = [
        piece for value in values for piece in (" " if sep is None else sep, formatted(str, value))
    ]
    line = joined([*pieces[1:], "\n" if end is None else end])
    template = line.template() if type(line) is Text else (effects.escape(line), [])
    if template is None or flush or file is not None:
        call_later(print, (line,), {"end": "", "file": file, "flush": flush}, is_read_only=True)
    else:
        effects.print_formatted(template[0] if template[1] else line, *template[1])


def check(pred: Any, message: Any, *values: Any) -> None:
    """`ab.check`, whose message may be an f-string."""
    if type(message) is Text and not values:
        message, values = message.template() or message.refuse()  # type: ignore[assignment]
    effects.check(pred, message, *values)


def warn(message: Any, category: Any = None, stacklevel: Any = 1, source: Any = None) -> None:
    trace = active.trace
    if trace.catches_warnings:
        raise Refusal("a warning inside `catch_warnings` is not compiled. Put that round the call.")
    frame = trace.frames[max(-max(stacklevel, 1), -len(trace.frames))]
    filename, _, line = frame.node.origin.rpartition(":")
    module_globals = frame.globals

    def issue(message: Any, category: Any) -> None:
        registry = module_globals.setdefault("__warningregistry__", {})
        module = module_globals.get("__name__")
        warnings.warn_explicit(
            message, category or UserWarning, filename, int(line), module, registry
        )

    if isinstance(message, Warning):
        message, category = formatted(str, message.args[0] if message.args else ""), type(message)
    call_later(issue, (message, category), {}, is_read_only=True)


def read_clock(clock: Callable[[], float]) -> Scalar:
    (seconds,) = call_later(clock, (), {}, results=(TensorType(FLOAT64, ()),))
    return Scalar(with_weakness(seconds, True))


def append_later(items: Any, value: Any) -> bool:
    """Appends to the caller's list when the program gets here, if the trace never reads it.

    A log that grows with each call or trip then needs no new program.
    """
    store, trace = store_of(items), active.trace
    if not isinstance(store, SequenceCopy) or store.is_loaded or store.links:
        return False
    if store.source.path in trace.outside.lessons.fixed or not _keeps_no_identity(value):
        return False
    store.is_appended_to = True
    for array in arrays_in(value):
        expect_no_write(array.buffer, trace.escaped)
    trace.appended.append(store.source.path)
    call_later(trace.outside.expect_identity(store.source).append, (value,), {}, is_read_only=True)
    return True


def _keeps_no_identity(value: Any) -> bool:
    """Whether a copy of `value` is as good as itself, as long as no array in it is written."""
    return not any(
        item.buffer.born == OUTSIDE if isinstance(item, Array) else is_mutable(item)
        for item in inside(value)
    )


class Remote(Late):
    """An object that a callback makes on each run. Its methods are called for their effects."""

    def __init__(self, fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        held = self._held = threading.local()
        call_later(fn, args, kwargs, is_read_only=True, keep=functools.partial(setattr, held, "it"))
        born(self)

    def recipe(self, packer: Packer) -> Recipe:
        if not packer.is_for_a_callback:
            raise Refusal("a progress bar cannot outlast the compiled call. Make it beforehand.")
        held = self._held
        return lambda run: held.it

    def enclose(self, body: Callable[[Any], Any]) -> Any:
        outcome = body(self)
        RemoteMethod(self, "close").call((), {}, is_used=False)
        return outcome

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return RemoteMethod(self, name)


class RemoteMethod:
    def __init__(self, owner: Remote, name: str) -> None:
        self.owner, self.name = owner, name

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], is_used: bool) -> Any:
        if is_used:
            raise Refusal(f"the result of a progress bar's `{self.name}` cannot be used here.")
        call_later(_call_method, (self.owner, self.name, *args), kwargs, is_read_only=True)


def _call_method(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> None:
    getattr(owner, name)(*args, **kwargs)


class Progress(Remote):
    """A tqdm bar. At run time it goes over the numbers of the items, beside the compiled loop."""

    def __init__(self, make: Any, iterable: Any = None, *args: Any, **kwargs: Any) -> None:
        self._items = None if iterable is None else items_of(iterable)
        if iterable is not None and self._items is None:
            self._items = items_of(born(list(iterate(iterable))))
        count = None if self._items is None else as_python_number(self._items.length)
        super().__init__(_bar, (make, count, *args), kwargs)

    def as_items(self) -> Items:
        items = self._items
        if items is None:
            raise TypeError("this progress bar has nothing to go over")
        steps = Remote(iter, (self,), {})

        def stepped(item: Any) -> Any:
            call_later(next, (steps,), {}, is_read_only=True)
            return item

        def prepare() -> Any:
            item_at = items.prepare()
            return lambda index: stepped(item_at(index))

        def finish(ran_out: Any) -> None:
            call_later(_finish, (steps, as_python_number(ran_out)), {}, is_read_only=True)

        return Items(
            items.length, prepare, lambda: map(stepped, items.iterate()), items.lists, finish
        )


def _bar(make: Any, count: int | None, *args: Any, **kwargs: Any) -> Any:
    return make(None if count is None else range(count), *args, **kwargs)


def _finish(steps: Any, ran_out: Any) -> None:
    if ran_out:
        next(steps, None)
    steps.close()


def is_progress_bar(fn: Any) -> bool:
    module = sys.modules.get("tqdm.std")
    return module is not None and isinstance(fn, type) and issubclass(fn, module.tqdm)
