"""Decides, as each call is made under a trace, what runs in place of the callee."""

from __future__ import annotations

import contextlib
import functools
import inspect
import random
import weakref
from collections import deque
from collections.abc import Callable
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from anabranch.arrays import control, devices, effects
from anabranch.arrays.open_shapes import LiveShape
from anabranch.arrays.variables import Variable
from anabranch.capture import source, text
from anabranch.capture.activity import about_to_change
from anabranch.capture.containers import overwritten
from anabranch.capture.exceptions import Suppressing
from anabranch.capture.iterables import IN_HEADER
from anabranch.capture.state import ARRAY_WRITE, RESIZED, cells_of, is_library
from anabranch.capture.statements import rewrite
from anabranch.capture.substitutes import SUBSTITUTES
from anabranch.capture.syntax import RUNTIME
from anabranch.support import tree
from anabranch.tracing.scopes import context
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Function = Callable[..., Any]
_SUSPENDS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_RESIZING = {"append", "appendleft", "extend", "extendleft", "insert", "pop", "popleft", "remove"}
_WRITING = {"fill", "sort", "put", "partition", "resize"}
_RANDOM_DRAW = (
    "this draws random numbers in Python, while tracing, and not each time that the compiled loop"
    " or branch runs. Use ab.random with a key."
)

# By identity, since code objects from different files can be equal. None is for "no source".
_rewritten: dict[int, tuple[Any, CodeType | bool | None]] = {}


def callee(fn: Any) -> Any:
    if context.scope is None:
        return fn
    kind = type(fn)
    if fn is contextlib.suppress:
        return Suppressing
    if kind is FunctionType:
        return SUBSTITUTES.get(fn) or _SPECIAL.get(fn) or _rewritten_function(fn)
    if kind is type and fn.__new__ is object.__new__ and not is_library(fn.__module__):
        return functools.partial(_construct, fn)
    if kind is BuiltinFunctionType or kind is type or kind is _NUMPY_FUNCTION:
        return SUBSTITUTES.get(fn) or _SPECIAL.get(fn) or _library_method(fn)
    if kind is MethodType and not _is_generator(fn.__self__):
        return MethodType(callee(fn.__func__), fn.__self__)
    if kind is functools.partial:
        return functools.partial(callee(fn.func), *fn.args, **fn.keywords)
    if not is_library(kind.__module__) and isinstance(kind.__call__, FunctionType):
        is_static = isinstance(inspect.getattr_static(kind, "__call__"), staticmethod)
        return fn if is_static else MethodType(callee(kind.__call__), fn)
    return _library_method(fn)


def _construct(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    instance: Any = object.__new__(kind)
    callee(instance.__init__)(*args, **kwargs)
    return instance


def header_callee(fn: Any) -> Any:
    """`callee` for a call in the header of a `for`."""
    return IN_HEADER[fn] if context.scope and type(fn) is type and fn in IN_HEADER else callee(fn)


def with_property(owner: Any, name: str) -> Any:
    """What to read `name` from in place of `owner`, for shapes and for the user's properties."""
    kind = type(owner)
    if context.scope is None:
        return owner
    if name == "shape" and isinstance(owner, Tensor | Variable) and None in owner.shape:
        return SimpleNamespace(shape=LiveShape.of(sizes(owner)))
    if is_library(kind.__module__):
        return owner
    member = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    intercepts = isinstance(kind.__getattribute__, FunctionType) or hasattr(kind, "__getattr__")
    if type(member) is not property or member.fget is None or intercepts:
        return owner
    return SimpleNamespace(**{name: callee(member.fget)(owner)})


def _is_generator(value: Any) -> bool:
    return isinstance(value, random.Random) or type(value).__module__.startswith("numpy.random")


def _library_method(fn: Any) -> Any:
    """Watches the methods that change their object where a snapshot would not tell the line."""
    owner, name = getattr(fn, "__self__", None), getattr(fn, "__name__", "")
    if isinstance(owner, str) and name in ("format", "join"):
        return text.formatting(fn)
    if isinstance(owner, list | deque) and name in _RESIZING:
        about_to_change(owner, RESIZED.format(f"with `{name}`, this list"), undoable=True)
    elif isinstance(owner, np.ndarray) and name in _WRITING:
        about_to_change(owner, ARRAY_WRITE)
    elif isinstance(owner, np.ufunc) and name == "at":
        return _writing_first(fn)
    elif isinstance(fn, np.ufunc):
        return lambda *args, **kwargs: fn(*args[: fn.nin], *overwritten(args[fn.nin :]), **kwargs)
    elif _is_generator(owner):
        about_to_change(owner, _RANDOM_DRAW)
    return fn


def _rewritten_function(fn: FunctionType) -> Function:
    original = fn.__code__
    if RUNTIME in original.co_freevars or is_library(fn.__globals__.get("__name__")):
        return fn
    key = id(original)
    if key not in _rewritten:
        watch = weakref.ref(original, functools.partial(_rewritten.pop, key))
        _rewritten[key] = watch, _rewritten_code(fn)
    code = _rewritten[key][1]
    if not isinstance(code, CodeType):
        return fn
    cells = {**dict(cells_of(fn)), RUNTIME: _runtime_cell()}
    closure = tuple(cells[name] for name in code.co_freevars)
    function = FunctionType(code, fn.__globals__, fn.__name__, fn.__defaults__, closure)
    function.__kwdefaults__ = fn.__kwdefaults__
    return function


def lacks_source(code: CodeType) -> bool | None:
    """Whether that is why a function ran as it is. None if traced code never called it itself."""
    return _rewritten[id(code)][1] is None if id(code) in _rewritten else None


def _rewritten_code(fn: FunctionType) -> CodeType | bool | None:
    """False if it needs no rewrite, and None if it cannot have one."""
    original = fn.__code__
    if original.co_flags & _SUSPENDS:
        return False
    definition = source.find_definition(original, fn.__globals__)
    if definition is None:
        return None
    if not rewrite(definition):
        return False
    code = source.compile_like(original, definition)
    return source.with_own_names(code, original.co_name, original.co_qualname)


@functools.cache
def _runtime_cell() -> CellType:
    from anabranch.capture import runtime  # which imports this module

    return CellType(runtime)


def _with_callees(function: Function) -> Function:
    """For a library function that calls the functions which it is given."""

    def rewritten(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(rewritten, value))
        if type(value) is dict:
            return {key: rewritten(item) for key, item in value.items()}
        return callee(value) if callable(value) else value

    def call(*args: Any, **kwargs: Any) -> Any:
        names = _FUNCTION_PARAMETERS[function]
        args = tuple(rewritten(arg) if at in names else arg for at, arg in enumerate(args))
        return function(*args, **{k: rewritten(v) if k in names else v for k, v in kwargs.items()})

    return call


def _writing_first(function: Function) -> Function:
    return lambda first, *args, **kwargs: function(overwritten(first), *args, **kwargs)


# The positions and names of the arguments that hold functions.
_FUNCTION_PARAMETERS: dict[Any, set[int | str]] = {
    control.cond: {1, 2, "true_fn", "false_fn"},
    control.switch_case: {1, 2, "branch_fns", "default"},
    control.case: {0, 1, "pred_fn_pairs", "default"},
    control.while_loop: {0, 1, "cond", "body"},
    control.fori_loop: {2, "body"},
    control.scan: {0, "f"},
    control.map_fn: {0, "fn"},
    devices.execute_fn_for_device: {0, 1, "device_branch_fns", "default_fn"},
    tree.map: {0, "fn"},
    map: {0},
    functools.reduce: {0},
}
_NUMPY_FUNCTION = type(np.copyto)
_NUMPY_WRITERS: list[Any] = [
    np.copyto,
    np.put,
    np.place,
    np.putmask,
    np.fill_diagonal,
    np.put_along_axis,
]
_SPECIAL: dict[Any, Function] = {
    **{function: _with_callees(function) for function in _FUNCTION_PARAMETERS},
    **{function: _writing_first(function) for function in _NUMPY_WRITERS},
    effects.print: text.stage_print,
    effects.check: text.stage_check,
}
