"""The variables of a call that is being traced, and the functions that traced code defines."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from anabranch.arrays.effects import check_as, require
from anabranch.capture.errors import Refusal, genuine
from anabranch.capture.guards import Op
from anabranch.capture.heap import ABSENT, Maybe, Place, Store, Unusable, active
from anabranch.capture.syntax import ScopeNames
from anabranch.capture.values import Scalar
from anabranch.tracing.scopes import context


class Frame(Store):
    """One with no parent belongs to a real function, whose free variables are in `cells`."""

    def __init__(
        self,
        definition: Any,
        module_globals: dict[str, Any],
        parent: Frame | None = None,
        cells: dict[str, CellType] | None = None,
    ) -> None:
        super().__init__({})
        self.definition = definition
        self.names: ScopeNames = definition.names
        self.globals, self.parent, self.cells = module_globals, parent, cells or {}
        self.is_suspended = False  # whether it is a generator's
        self.node = definition  # what is being run
        self.handling: list[BaseException] = parent.handling if parent else []

    def label(self, key: Any) -> str:
        return f"`{key}`"

    def place(self, name: str) -> Place:
        frame: Any = self
        while frame is not None and name not in frame.names.globals:
            is_visible = frame is self or not isinstance(frame.definition, ast.ClassDef)
            if name in frame.names.locals and is_visible:
                return frame, name
            if name in frame.cells:
                return active.trace.outside.namespace(frame.cells[name], Op.CELL), name
            frame = frame.parent
        return active.trace.outside.namespace(self.globals), name

    def owner_class(self, instance: Any) -> type:
        """The class whose method this frame runs, for `super()`."""
        if "__class__" in self.cells:
            return self.cells["__class__"].cell_contents
        classes = (instance if isinstance(instance, type) else type(instance)).__mro__
        for kind in classes:
            if any(
                getattr(each, "definition", None) is self.definition for each in vars(kind).values()
            ):
                return kind
        raise Refusal("`super()` is not compiled here. Name the class and the instance.")

    def variable(self, name: str) -> Any:
        store, _ = self.place(name)
        value = store.get(name)
        if value is ABSENT and not isinstance(store, Frame) and hasattr(builtins, name):
            return getattr(builtins, name)
        if value is ABSENT and isinstance(store, Frame):
            raise genuine(UnboundLocalError(f"the variable `{name}` has no value here"))
        if value is ABSENT:
            raise genuine(NameError(f"name {name!r} is not defined"))
        return readable(value, f"`{name}`", UnboundLocalError)


def readable(value: Any, label: str, error: type[Exception]) -> Any:
    """What a place holds. If only some paths have set it, the others fail as in Python."""
    if isinstance(value, Unusable):
        raise value.refusal()
    if type(value) is not Maybe:
        return value
    message = f"{label} has no value, as the path that was taken did not set it"
    found = readable(value.value, label, error)
    if isinstance(found, Scalar):
        return Scalar(require(value.is_set, found.tensor, message, also=error), found.was_python)
    check_as(error, value.is_set, message)
    return found


class Closure:
    """A function or a lambda that traced code has defined."""

    def __init__(
        self, definition: Any, frame: Frame, defaults: list[Any], keyword_defaults: dict[str, Any]
    ) -> None:
        self.definition, self.frame = definition, frame
        self.__defaults__, self.__kwdefaults__ = tuple(defaults), keyword_defaults
        self.__name__ = self.__qualname__ = getattr(definition, "name", "<lambda>")
        self.__module__, self.__doc__ = frame.globals.get("__name__", ""), None
        active.heap.register(Store({}, self))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active.trace is None or context.scope is None:
            raise Refusal(f"{self.__name__} was defined under a trace, and can only run there.")
        return active.call(self, args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @property
    def __signature__(self) -> inspect.Signature:
        model = FunctionType(binder_of(self.definition), {}, None, self.__defaults__)
        model.__kwdefaults__ = self.__kwdefaults__
        return inspect.signature(model)

    def enclosed(self) -> dict[str, Any]:
        """What its free variables hold now. Globals are not among them."""
        places = {name: self.frame.place(name) for name in sorted(self.definition.names.free)}
        own_globals = active.trace.outside.namespace(self.frame.globals)
        found = {name: s.get(name) for name, (s, _) in places.items() if s is not own_globals}
        return {name: value for name, value in found.items() if value is not ABSENT}

    def environment(self) -> dict[str, Any]:
        """All that `as_function` needs."""
        if self.definition.names.writes_outside:
            raise Refusal(
                f"{self.__name__} assigns to a `nonlocal` variable, so it cannot run outside the"
                " compiled code. Return the new value."
            )
        defaults = self.__defaults__, tuple(self.__kwdefaults__.items())
        return {**self.enclosed(), ".defaults": defaults}

    def as_function(self, environment: dict[str, Any]) -> FunctionType:
        defaults, keyword_defaults = environment.pop(".defaults")
        code = _compiled(self.definition, tuple(environment))
        cells = tuple(CellType(environment[name]) for name in code.co_freevars)
        fn = FunctionType(code, self.frame.globals, self.__name__, defaults, cells)
        fn.__kwdefaults__ = dict(keyword_defaults)
        return fn


def _last_code(code: CodeType) -> CodeType:
    """A function's own code comes after that of its decorators and defaults."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]


@functools.lru_cache(maxsize=64)
def _compiled(definition: Any, free: tuple[str, ...]) -> CodeType:
    module: Any = ast.parse(f"def outer({', '.join(free)}): pass")
    is_lambda = isinstance(definition, ast.Lambda)
    statement = ast.copy_location(ast.Expr(definition), definition) if is_lambda else definition
    module.body[0].body = [statement]
    filename = definition.origin.rpartition(":")[0]
    return _last_code(_last_code(compile(module, filename, "exec", dont_inherit=True)))


def binder_of(definition: Any) -> CodeType:
    """Code with the definition's parameters that returns them, so that Python binds a call."""
    if not hasattr(definition, "binder"):
        given = definition.args

        def bare(args: list[Any]) -> list[Any]:
            return [arg and ast.arg(arg.arg) for arg in args]

        vararg, kwarg = bare([given.vararg, given.kwarg])
        arguments = ast.arguments(
            *(bare(given.posonlyargs), bare(given.args), vararg, bare(given.kwonlyargs)),  # type: ignore[arg-type]
            *([None] * len(given.kwonlyargs), kwarg, []),  # type: ignore[arg-type]
        )
        named = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
        names = [arg.arg for arg in named if arg]
        body = ast.Dict(list(map(ast.Constant, names)), [ast.Name(n, ast.Load()) for n in names])
        tree = ast.fix_missing_locations(ast.Expression(ast.Lambda(arguments, body)))
        name = getattr(definition, "name", "<lambda>")
        definition.binder = _last_code(compile(tree, "", "eval")).replace(co_qualname=name)
    return definition.binder


def bound_arguments(
    definition: Any, attribute: Callable[[str], Any], args: Any, kwargs: dict[str, Any]
) -> dict[str, Any]:
    """`attribute` reads the function's `__defaults__` or `__kwdefaults__`, if they are needed."""
    given, binder = definition.args, FunctionType(binder_of(definition), {})
    if given.defaults and len(args) < len(given.posonlyargs) + len(given.args):
        binder.__defaults__ = attribute("__defaults__")
    if any(given.kw_defaults):
        binder.__kwdefaults__ = attribute("__kwdefaults__")
    return binder(*args, **kwargs)
