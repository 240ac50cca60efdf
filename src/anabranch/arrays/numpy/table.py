"""Finds our implementation of another library's function.

An implementation is pure. It has the library's signature, and gives its values, dtypes and errors.
It takes tensors, NumPy's arrays, Python's numbers and nested lists of these in any position.
`out=`, a ufunc's `where=`, writes and views are its caller's business.

Families register when they are imported, which is when their library is first asked about.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from anabranch.tracing.tensor import Tensor, with_weakness

Implementation = Callable[..., Any]
_F = TypeVar("_F", bound=Implementation)

# For each library, the files of this package that implement it.
FAMILIES: dict[str, tuple[str, ...]] = {
    "numpy": ("functions",),
}

_functions: dict[Any, Implementation] = {}
_methods: dict[str, Implementation] = {}
_subscripts: dict[int, Implementation] = {}
_binders: dict[type, Callable[[Any, str], Implementation | None]] = {}


def implementation_of(fn: Any) -> Implementation | None:
    """Ours for a function, a ufunc, a scalar type or a bound method such as `np.add.outer`."""
    owner = getattr(fn, "__self__", None)
    is_bound = owner is not None and not isinstance(owner, type(sys))
    _load(_module_name(owner if is_bound else fn))
    if is_bound:
        for kind, bind in _binders.items():
            if isinstance(owner, kind):
                return bind(owner, fn.__name__)
    try:
        return _functions.get(fn)
    except TypeError:  # it cannot be hashed, so it is none of these
        return None


def method_of(name: str) -> Implementation | None:
    """Ours for a method of `np.ndarray` that writes nothing. It takes the array first."""
    _load("numpy")
    return _methods.get(name)


def subscript_of(obj: Any) -> Implementation | None:
    """For `np.r_` and its kin, the function that takes the key and gives `obj[key]`."""
    _load(type(obj).__module__)
    return _subscripts.get(id(obj))


def implements(*fns: Any, weak: bool = False) -> Callable[[_F], _F]:
    """Registers the decorated function. Its results keep their dtypes, unless `weak` is set."""

    def register(implementation: _F) -> _F:
        for fn in fns:
            _functions[fn] = implementation if weak else with_strong_results(implementation)
        return implementation

    return register


def implements_method(*names: str, weak: bool = False) -> Callable[[_F], _F]:
    def register(implementation: _F) -> _F:
        for name in names:
            _methods[name] = implementation if weak else with_strong_results(implementation)
        return implementation

    return register


def implements_subscript(obj: Any) -> Callable[[_F], _F]:
    def register(implementation: _F) -> _F:
        _subscripts[id(obj)] = with_strong_results(implementation)
        return implementation

    return register


def binds_methods_of(kind: type) -> Callable[[_F], _F]:
    """Registers a function from an object of this class and a name to that method, or None."""

    def register(bind: _F) -> _F:
        _binders[kind] = bind
        return bind

    return register


def with_strong_results(implementation: Implementation) -> Implementation:
    @functools.wraps(implementation)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _strong(implementation(*args, **kwargs))

    return call


def _strong(result: Any) -> Any:
    if isinstance(result, Tensor):
        return with_weakness(result, False)
    if type(result) in (list, tuple):
        return type(result)(map(_strong, result))
    return result


def _module_name(obj: Any) -> str:
    if isinstance(obj, np.ufunc):  # it does not say where it is from
        return "numpy" if getattr(np, obj.__name__, None) is obj else "scipy.special"
    name = getattr(obj, "__module__", None)
    return name if isinstance(name, str) else ""


@functools.cache
def _load(module: str) -> None:
    for library, families in FAMILIES.items():
        if f"{module}.".startswith(f"{library}.") and library in sys.modules:
            for family in families:
                importlib.import_module(f"{__package__}.{family}")
