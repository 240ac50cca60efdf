"""What runs in the place of Python's built-in functions, and of a few from its library."""

from __future__ import annotations

import ast
import contextlib
import copy
import dataclasses
import functools
import heapq
import itertools
import operator
import time
import warnings
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays import python_numbers
from anabranch.arrays.numpy_random.streams import Draws
from anabranch.capture import (
    attributes,
    containers,
    effects,
    enclosures,
    iterables,
    operators,
    products,
)
from anabranch.capture.aliasing import restructure
from anabranch.capture.branches import choose, negated
from anabranch.capture.errors import Refusal, as_python, genuine, raised_here
from anabranch.capture.expressions import Comprehension
from anabranch.capture.forking import for_each
from anabranch.capture.frames import Closure, Frame
from anabranch.capture.heap import ABSENT, active
from anabranch.capture.iterables import Range, advance, iterate
from anabranch.capture.libraries import CONTAINERS, is_plain_class
from anabranch.capture.methods import python_number
from anabranch.capture.numpy_calls import einsum
from anabranch.capture.objects import (
    attributes_of,
    blank_instance,
    born,
    born_inside,
    contents,
    empty_like,
    is_tuple,
    lift,
    lower,
    store_of,
    tuple_like,
)
from anabranch.capture.operators import binary, flag_value
from anabranch.capture.protocols import length, special_method, truth
from anabranch.capture.syntax import prepare
from anabranch.capture.text import Text, formatted
from anabranch.capture.unions import Union
from anabranch.capture.values import (
    Array,
    Scalar,
    Traced,
    as_python_number,
    is_python_number,
    new_array,
)
from anabranch.ir.types import FLOAT64, is_float
from anabranch.primitives.complex_parts import from_parts
from anabranch.tracing.operators import Operators
from anabranch.tracing.shapes import as_size
from anabranch.tracing.tensor import AnyTensor, to_tensor, with_weakness

Function = Callable[..., Any]
SUBSTITUTES: dict[Any, Function] = {}


def _replaces(*originals: Any) -> Callable[[Function], Function]:
    def register(substitute: Function) -> Function:
        SUBSTITUTES.update(dict.fromkeys(originals, substitute))
        return substitute

    return register


def _converts(original: Function, special: str) -> Callable[[Function], Function]:
    """For a function that is Python's own on plain values, and that a user's class may define."""

    def register(traced: Function) -> Function:
        def substitute(*args: Any, **kwargs: Any) -> Any:
            if args and (method := special_method(args[0], special)):
                return active.call(method, args[1:], kwargs)
            if args and type(args[0]) is Text:
                args[0].refuse()
            is_traced = any(isinstance(arg, Operators) for arg in args)
            return traced(*args, **kwargs) if is_traced else as_python(original, *args, **kwargs)

        SUBSTITUTES[original] = substitute
        return traced

    return register


@_converts(float, "__float__")
def _float(value: Any) -> Any:
    tensor = to_tensor(value)
    if is_python_number(value) and tensor.dtype.kind == "c":
        raise genuine(
            TypeError("float() argument must be a string or a real number, not 'complex'")
        )
    return python_number(tensor if is_float(tensor.dtype) else xp.astype(tensor, FLOAT64))


@_converts(complex, "__complex__")
def _complex(real: Any = 0, imag: Any = 0) -> Any:
    z, w = (to_tensor(python_number(each)) for each in (real, imag))
    x, y = xp.astype(z, FLOAT64), xp.astype(w, FLOAT64)
    if w.dtype.kind == "c":
        x = x - xp.imag(w)
    if z.dtype.kind == "c":
        y = xp.imag(z) if type(imag) is int and imag == 0 else y + xp.imag(z)
    return as_python_number(with_weakness(from_parts(x, y), True))


@_converts(int, "__int__")
def _int(value: Any) -> Any:
    number = python_number(value)
    return (
        as_python_number(xp.whole_number(number.tensor))
        if isinstance(number, Scalar)
        else int(number)
    )


@_converts(pow, "__pow__")
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return binary(operator.pow, base, exp)
    return as_python_number(python_numbers.power_mod(*lower((base, exp, mod))))


_converts(round, "__round__")(lambda number, ndigits=None: round(_traced(number), ndigits))
_converts(divmod, "__divmod__")(
    lambda a, b: (binary(operator.floordiv, a, b), binary(operator.mod, a, b))
)
_converts(operator.index, "__index__")(lambda value: _int(lift(to_tensor(as_size(lower(value))))))


def _traced(value: Any) -> Any:
    return lift(to_tensor(value)) if isinstance(value, Operators) else value


def kind_of(value: Any) -> type:
    """The class that `value` has in Python."""
    if isinstance(value, Array):
        return np.ndarray
    if isinstance(value, Scalar):
        return type(value.dtype.type().item()) if is_python_number(value) else value.dtype.type
    known = {Range: range, Text: str, Closure: type(kind_of)}
    return (
        known.get(type(value)) or getattr(type(value), "kind", None)
        if _is_stand_in(value)
        else type(value)
    )


def _is_stand_in(value: Any) -> bool:
    return isinstance(value, Range | Text | Closure | Draws)


@_replaces(isinstance)
def _isinstance(value: Any, classes: Any) -> bool:
    if isinstance(value, Traced) and as_python(issubclass, AnyTensor, classes):
        return True
    if isinstance(value, Traced) or _is_stand_in(value):
        return as_python(issubclass, kind_of(value), classes)
    return as_python(isinstance, value, classes)


@_replaces(type)
def _type(*args: Any) -> Any:
    return kind_of(args[0]) if len(args) == 1 else as_python(type, *args)


@_replaces(getattr)
def _getattr(owner: Any, name: str, *default: Any) -> Any:
    if default and isinstance(owner, Traced) and not hasattr(kind_of(owner), name):
        return default[0]
    try:
        return attributes.get_attribute(owner, name)
    except AttributeError as error:
        if not default or not (raised_here(error) or not is_plain_class(type(owner))):
            raise
        return default[0]


@_replaces(hasattr)
def _hasattr(owner: Any, name: str) -> Any:
    if isinstance(owner, Traced):
        return hasattr(kind_of(owner), name) or name in ("at", "numpy")
    if is_plain_class(type(owner)) and hasattr(store_of(owner).get(name), "is_set"):
        return store_of(owner).get(name).is_set
    return _getattr(owner, name, ABSENT) is not ABSENT


@_replaces(super)
def _super(kind: Any = None, instance: Any = None) -> Any:
    if kind is None:
        frame = active.trace.frames[-1]
        instance = frame.variable(frame.definition.args.args[0].arg)
        kind = frame.owner_class(instance)
    classes = (instance if isinstance(instance, type) else type(instance)).__mro__
    return attributes.Super(classes[classes.index(kind) + 1 :], instance)


@_replaces(next)
def _next(iterator: Any, *default: Any) -> Any:
    method = special_method(iterator, "__next__")
    try:
        if method:
            return active.call(method, (), {})
        advance(iterator)
        return born_inside(next(iterator))
    except StopIteration as error:
        if not default:
            raise genuine(error) from None
        return default[0]


_REDUCTIONS = {
    "sum": ("result = start", "result = result + {}", "result"),
    "any": ("pass", "if {}: return True", "False"),
    "all": ("pass", "if not {}: return False", "True"),
    "max": (
        "result = None",
        "item = {}; result = item if result is None or item > result else result",
        "result",
    ),
    "min": (
        "result = None",
        "item = {}; result = item if result is None or item < result else result",
        "result",
    ),
}


def _as_a_loop(name: str, source: Comprehension, start: Any = None) -> Any:
    """A reduction of a generator expression, as the function with `for` statements that it is."""
    node = source.node
    loops = vars(node).setdefault("loops", {})
    if name not in loops:
        before, step, result = _REDUCTIONS[name]
        loop = f"for _ in _:\n  {step.format('element')}"
        text = f"def {name}(items, start):\n {before}\n {loop}\n return {result}"
        definition: Any = ast.parse(text).body[0]
        for each in ast.walk(definition):
            ast.copy_location(each, node)
            for field in "id", "arg":
                if isinstance(getattr(each, field, None), str):
                    setattr(each, field, f"_ab_{getattr(each, field)}")
        body = _Splice(copy.deepcopy(node.elt)).visit(definition.body[1]).body
        for depth, clause in reversed(list(enumerate(copy.deepcopy(node.generators)))):
            for condition in reversed(clause.ifs):
                body = [ast.copy_location(ast.If(condition, body, []), node)]
            iterable = (
                clause.iter if depth else ast.copy_location(ast.Name("_ab_items", ast.Load()), node)
            )
            body = [ast.copy_location(ast.For(clause.target, iterable, body, []), node)]
        definition.body[1:2] = body
        loops[name] = prepare(definition, node.origin.rpartition(":")[0], None)
    source.iterator = iter(())
    return active.call(Closure(loops[name], source.outer, [], {}), (source.first, start), {})


class _Splice(ast.NodeTransformer):
    def __init__(self, element: Any) -> None:
        self.element = element

    def visit_Name(self, node: ast.Name) -> Any:
        return self.element if node.id == "_ab_element" else node


def _is_unused(items: Any) -> bool:
    if not isinstance(items, Comprehension) or items.iterator is not None:
        return False
    advance(items)
    return not any(isinstance(each, ast.NamedExpr) for each in ast.walk(items.node))


@_replaces(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    if _is_unused(items):
        return _as_a_loop("sum", items, start)
    if isinstance(items, Operators) and items.ndim:
        dtype = xp.add(lower(start), items.dtype.type()).dtype
        return binary(operator.add, start, lift(xp.sum(items, axis=0, dtype=dtype)))
    return functools.reduce(functools.partial(binary, operator.add), iterate(items), start)


def _any(name: str, items: Any) -> Any:
    if _is_unused(items):
        return _as_a_loop(name, items)
    if isinstance(items, Operators) and items.ndim == 1:
        return flag_value(getattr(xp, name)(xp.astype(items, bool)))
    if name == "any":
        return flag_value(operators.any_of(map(truth, iterate(items))))
    return flag_value(negated(operators.any_of(negated(truth(each)) for each in iterate(items))))


def _extreme(name: str, *args: Any, key: Any = None, default: Any = ABSENT) -> Any:
    """As in Python, the first of equals wins, and so does a NaN that comes first."""
    source = args[0] if len(args) == 1 else args
    if isinstance(source, Operators) and key is None and source.ndim == 1:
        if default is not ABSENT:
            return choose(truth(length(source)), lambda: _extreme(name, source), lambda: default)
        vector = to_tensor(source)
        if is_float(vector.dtype) and vector.shape != (0,):
            vector = xp.where(vector != vector, vector[0], vector)
        return Scalar(getattr(xp, name)(vector))
    if key is None and _is_unused(source) and not any(each.ifs for each in source.node.generators):
        best = _as_a_loop(name, source)
    else:
        beats, best, best_key = operator.gt if name == "max" else operator.lt, None, ABSENT
        for item in iterate(source):
            own = item if key is None else active.call(key, (item,), {})
            wins = best_key is ABSENT or truth(binary(beats, own, best_key))
            best = _selected(wins, item, best)
            best_key = best if key is None else _selected(wins, own, best_key)
    if best is None and default is ABSENT:
        raise genuine(ValueError(f"{name}() arg is an empty sequence"))
    return default if best is None else best


def _selected(wins: Any, first: Any, second: Any) -> Any:
    """Numbers that surely keep their values need no branch."""
    kinds = {kind_of(each) for each in (first, second)}
    is_tracked = any(
        getattr(each, "was_python", None) is not None
        for each in (first, second)
        if isinstance(each, Scalar)
    )
    is_simple = (
        kinds <= {float, np.float64} or kinds <= {float, np.float32} or kinds <= {int, np.int64}
    )
    if isinstance(wins, bool) or is_tracked or not is_simple:
        return choose(wins, lambda: first, lambda: second)
    is_python = is_python_number(first) and is_python_number(second)
    return Scalar(with_weakness(xp.where(wins, lower(first), lower(second)), is_python))


@_replaces(copy.copy)
def _copy(
    value: Any, inner: Function = lambda each: each, made: dict[int, Any] | None = None
) -> Any:
    made = {} if made is None else made
    if id(value) in made:
        return made[id(value)]
    if type(value) is Union:
        return for_each(lambda each: _copy(each, inner, dict(made)), value)
    if special_method(value, "__copy__") or special_method(value, "__deepcopy__"):
        raise Refusal(
            f"a {type(value).__name__} has its own way to be copied, which is not compiled."
        )
    if isinstance(value, Array):
        made[id(value)] = new_array(to_tensor(value), None)
    elif type(value) in CONTAINERS:
        twin = made[id(value)] = born(empty_like(value))
        if isinstance(value, dict):
            dict.update(twin, {key: inner(item) for key, item in contents(value).items()})
        else:
            getattr(twin, "update" if isinstance(twin, set) else "extend")(
                map(inner, contents(value))
            )
    elif is_plain_class(type(value)):
        twin = made[id(value)] = born(blank_instance(type(value)))
        for name, item in attributes_of(value).items():
            store_of(twin).put(name, inner(item))
    elif is_tuple(value):
        return tuple_like(type(value), map(inner, value))
    elif isinstance(value, Draws | Operators) and not isinstance(value, Scalar):
        raise Refusal(f"a copy of a {kind_of(value).__name__} is not compiled.")
    return made.get(id(value), value)


@_replaces(copy.deepcopy)
def _deepcopy(value: Any) -> Any:
    made: dict[int, Any] = {}

    def deep(item: Any) -> Any:
        return _copy(item, deep, made)

    return deep(value)


@_replaces(dataclasses.replace)
def _replace(instance: Any, /, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(instance) if field.init]
    kept = {name: attributes.get_attribute(instance, name) for name in names if name not in changes}
    return active.call(type(instance), (), kept | changes)


@_replaces(eval)
def _eval(text: Any, global_names: Any = None, local_names: Any = None, /) -> Any:
    """The text is traced as the body of a lambda, whose parameters are the names it is given."""
    if type(text) is not str:
        raise Refusal("`eval` is compiled for a string that is known when compiling.")
    definition: Any = ast.parse("lambda: None", mode="eval").body
    definition.body = as_python(ast.parse, text.strip(), "<string>", "eval").body
    names = sorted({each.id for each in ast.walk(definition) if isinstance(each, ast.Name)})
    tables = [each for each in (global_names, local_names) if each is not None]
    found = [(name, containers.get(table, name, ABSENT)) for table in tables for name in names]
    given = {name: value for name, value in found if value is not ABSENT}
    definition.args.args = [ast.copy_location(ast.arg(name), definition) for name in given]
    prepare(definition, "<string>", None)
    frame = active.trace.frames[-1] if global_names is None else Frame(definition, {})
    return active.call(Closure(definition, frame, [], {}), tuple(given.values()), {})


def _on_a_heap(fn: Function, heap: Any, *args: Any) -> Any:
    restructure(store_of(heap), "change the size of")
    return fn(contents(heap), *args)


def _new(kind: type, *args: Any, **kwargs: Any) -> Any:
    return born(blank_instance(kind))


def _vectorize(*args: Any, **kwargs: Any) -> Any:
    raise Refusal(
        "np.vectorize is not compiled, as its first element decides its dtype. Use ab.vmap."
    )


@_replaces(dataclasses.asdict)
def _as_dict(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        return born({name: _as_dict(attributes.get_attribute(value, name)) for name in names})
    if type(value) is dict:
        return born({key: _as_dict(item) for key, item in contents(value).items()})
    if is_tuple(value):
        return tuple_like(type(value), map(_as_dict, value))
    return born(list(map(_as_dict, contents(value)))) if type(value) is list else _deepcopy(value)


def _vars(instance: Any) -> Any:
    raise Refusal("`vars` and `__dict__` are not compiled. Use getattr and setattr.")


SUBSTITUTES |= {
    **{fn: functools.partial(formatted, fn) for fn in (str, repr, format, ascii)},
    **{fn: functools.partial(_any, fn.__name__) for fn in (any, all)},
    **{fn: functools.partial(_extreme, fn.__name__) for fn in (min, max)},
    **{fn: functools.partial(effects.read_clock, fn) for fn in (time.time, time.perf_counter)},
    **{fn: functools.partial(effects.read_clock, fn) for fn in (time.monotonic, time.process_time)},
    **{
        getattr(heapq, name): functools.partial(_on_a_heap, getattr(heapq, name))
        for name in heapq.__all__
        if name.startswith("heap")
    },
    **{
        op: functools.partial(binary if u.nin == 2 else operators.unary, op)
        for op, u in operators.UFUNCS.items()
    },
    abs: functools.partial(operators.unary, operator.abs),
    bool: lambda value=False: flag_value(truth(value)),
    operator.truth: lambda value: flag_value(truth(value)),
    operator.not_: lambda value: flag_value(negated(truth(value))),
    operator.getitem: containers.get_item,
    operator.setitem: containers.set_item,
    callable: lambda value: callable(value) or isinstance(value, MethodType),
    len: length,
    iter: iterate,
    range: iterables.range_,
    enumerate: iterables.enumerate_,
    zip: iterables.zip_,
    reversed: iterables.reversed_,
    itertools.count: iterables.count,
    itertools.product: products.product,
    np.ndindex: products.ndindex,
    np.ndenumerate: products.ndenumerate,
    **{
        fn: functools.partial(products.selections, fn)
        for fn in (itertools.combinations, itertools.permutations)
    },
    np.vectorize: _vectorize,
    setattr: attributes.set_attribute,
    delattr: lambda owner, name: attributes.set_attribute(owner, name, ABSENT),
    vars: _vars,
    object.__new__: _new,
    object.__init__: lambda instance: None,
    object.__getattribute__: attributes.plain_attribute,
    object.__setattr__: attributes.set_plain_attribute,
    print: effects.print_,
    warnings.warn: effects.warn,
    warnings.catch_warnings: enclosures.CatchingWarnings,
    warnings.simplefilter: enclosures.set_filter,
    warnings.filterwarnings: enclosures.set_filter,
    contextlib.suppress: enclosures.Suppressing,
    np.errstate: enclosures.errstate,
    np.einsum: einsum,
}
