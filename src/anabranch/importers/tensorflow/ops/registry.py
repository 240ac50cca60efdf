"""How a TensorFlow op is declared, and what an importer can learn of it without running it.

    @op("ConcatV2", "values: N*T, axis: known Tidx=int32 -> output: T")
    def concat(values: list[Tensor], axis: int) -> Tensor: ...

Each argument of the signature is `name: [known] [ref] [N*]TYPE`. TYPE is a type's name (`int32`,
`resource`), a type attribute with its default if it has one (`T`, `Tidx=int32`), or an attribute
that lists types (`*Tin`). `N*` repeats the argument as many times as the attribute `N` says.
Repeated arguments are Python lists, in inputs and results alike. A `known` input must be known when
compiling, and reaches the function as Python numbers.

The function's keyword-only parameters are the op's other attributes, with their defaults. A
`Literal` annotation lists the values that are implemented. Any other value is refused, and so is
any attribute that is not declared, but for TensorFlow's own notes, which start with an underscore.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar, get_args, get_origin

import numpy as np

from anabranch.importers.tensorflow.files.records import RESOURCE, STRING, VARIANT, DataType
from anabranch.importers.tensorflow.ops.derivatives import HELD_INPUTS, held
from anabranch.support.errors import GraphError, UnsupportedError
from anabranch.support.limits import enforce
from anabranch.tracing.tensor import known_value

Function = TypeVar("Function", bound=Callable[..., Any])

OPS: dict[str, "Op"] = {}

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES: dict[str, DataType] = {
    **{name: np.dtype(name) for name in ["bool", "float32", "float64", "complex64", *_INTEGERS]},
    **{"string": STRING, "resource": RESOURCE, "variant": VARIANT},
}
_ARGUMENT = re.compile(r"(\w+): (known )?(ref )?(?:(\w*)\*)?(\w+)(?:=(\w+))?")


class UnknownInputError(UnsupportedError):
    """An input that decides a rank or a layout is not known until the program runs."""


@dataclass(frozen=True)
class Argument:
    name: str
    type: str
    default_type: str | None
    count: str | None  # an attribute's name, or "" if `type` names a list of types
    known: bool
    ref: bool

    @classmethod
    def parse(cls, text: str) -> "Argument":
        match = _ARGUMENT.fullmatch(text.strip())
        if match is None:
            raise ValueError(f"cannot read the argument {text!r}")
        name, known, ref, count, kind, default = match.groups()
        return cls(name, kind, default, count, bool(known), bool(ref))

    @property
    def has_fixed_type(self) -> bool:
        return self.type in _TYPES


@dataclass(frozen=True)
class Op:
    name: str
    function: Callable[..., Any]
    signature: str
    ignored: frozenset[str]
    context: frozenset[str]
    model: Callable[..., Any]  # the function whose keyword-only parameters are the attributes

    @cached_property
    def inputs(self) -> tuple[Argument, ...]:
        return _arguments(self.signature.split("->")[0])

    @cached_property
    def outputs(self) -> tuple[Argument, ...]:
        return _arguments(self.signature.split("->")[1])

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The attributes that the function takes."""
        parameters = inspect.signature(self.model, eval_str=True).parameters.values()
        return {
            p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in self.context
        }

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Every attribute that means something, with its default or `Parameter.empty`."""
        defaults: dict[str, Any] = {name: p.default for name, p in self.parameters.items()}
        for argument in (*self.inputs, *self.outputs):
            if argument.count:
                defaults.setdefault(argument.count, inspect.Parameter.empty)
            if argument.default_type:
                defaults[argument.type] = _TYPES[argument.default_type]
            elif not argument.has_fixed_type:
                defaults.setdefault(argument.type, inspect.Parameter.empty)
        return defaults

    @cached_property
    def _plain_kinds(self) -> dict[str, tuple[type, ...]]:
        """The Python types of the attributes that are a number, a flag or a string."""
        kinds: dict[str, tuple[type, ...]] = {}
        for name, parameter in self.parameters.items():
            if get_origin(parameter.annotation) is Literal:
                kinds[name] = tuple(map(type, get_args(parameter.annotation)))
            elif parameter.annotation in (bool, int, float, str):
                kinds[name] = (
                    (int, float) if parameter.annotation is float else (parameter.annotation,)
                )
        return kinds

    def configure(self, attrs: Mapping[str, Any]) -> "Kernel":
        """This op with one node's attributes. The caller adds the node's name to an error."""
        # Notes are never read: some are large, and decoding an attribute may fail.
        given = {name: attrs[name] for name in attrs if name[:1] != "_" or name in self.defaults}
        complete = {**self.defaults, **given}
        for name, value in complete.items():
            if value is inspect.Parameter.empty:
                raise GraphError(f"{self.name} lacks its attribute {name!r}")
            if name in given and not isinstance(value, self._plain_kinds.get(name, object)):
                raise GraphError(f"{self.name} has a wrong kind of {name!r}: {value!r:.80}")
        return Kernel(self, complete)


class Kernel:
    """An op with its attributes: a function from a node's inputs to the tuple of its outputs."""

    def __init__(self, op: Op, attrs: dict[str, Any]) -> None:
        self.op = op
        self.attrs = attrs
        self._inputs = [(argument, self._types(argument)) for argument in op.inputs]
        self._outputs = [(argument, self._types(argument)) for argument in op.outputs]
        self._keywords = {name: attrs[name] for name in op.parameters}
        self.input_types = tuple(dtype for _, types in self._inputs for dtype in types)
        self.output_types = tuple(dtype for _, types in self._outputs for dtype in types)
        # An op on strings is called in every run, so the usual signatures take a short way.
        self._takes_inputs_as_they_are = op.name not in HELD_INPUTS and all(
            argument.count is None and not argument.known for argument in op.inputs
        )
        self._has_single_outputs = all(argument.count is None for argument in op.outputs)

    @cached_property
    def output_arguments(self) -> tuple[Argument, ...]:
        return tuple(argument for argument, types in self._outputs for _ in types)

    def output_index(self, name: str, index: int) -> int:
        """The position of what a function body calls `node:name:index`."""
        start = 0
        for argument, types in self._outputs:
            if argument.name == name and 0 <= index < len(types):
                return start + index
            start += len(types)
        raise GraphError(f"{self.op.name} has no output '{name}:{index}'")

    @cached_property
    def refusal(self) -> str | None:
        """What this node asks for that is not implemented, such as `Conv2D with padding='X'`."""
        for name, value in self.attrs.items():
            if name in self.op.parameters:
                choices = self.op.parameters[name].annotation
                if get_origin(choices) is Literal and value not in get_args(choices):
                    return f"{self.op.name} with {name}={value!r}"
            elif name not in self.op.defaults and name not in self.op.ignored:
                return f"{self.op.name} with the attribute {name!r}"
        return None

    def __call__(self, *inputs: Any, **context: Any) -> tuple[Any, ...]:
        if self.refusal:
            raise UnsupportedError(f"{self.refusal} is not implemented")
        returned = self.apply(self.op.function, inputs, **context)
        return self._flattened(returned)

    def apply(self, function: Callable[..., Any], inputs: Sequence[Any], **context: Any) -> Any:
        """Calls a function that takes its arguments as the op's own does."""
        if self._takes_inputs_as_they_are and len(inputs) == len(self._inputs):
            return function(*inputs, **self._keywords, **context)
        arguments, start = [], 0
        for argument, types in self._inputs:
            values = list(inputs[start : start + len(types)])
            start += len(types)
            if argument.known:
                values = [self._known(argument, value) for value in values]
            arguments.append(values[0] if argument.count is None else values)
        for at in HELD_INPUTS.get(self.op.name, ()):
            arguments[at] = held(arguments[at])
        return function(*arguments, **self._keywords, **context)

    def _flattened(self, returned: Any) -> tuple[Any, ...]:
        groups = (returned,) if len(self._outputs) == 1 else returned or ()
        if self._has_single_outputs and len(groups := tuple(groups)) == len(self._outputs):
            return groups
        outputs: list[Any] = []
        for (argument, types), group in zip(self._outputs, groups, strict=True):
            values = [group] if argument.count is None else group
            if len(values) != len(types):
                raise GraphError(
                    f"{self.op.name} declares {len(types)} of {argument.name!r}, but its inputs"
                    f" make {len(values)}"
                )
            outputs += values
        return tuple(outputs)

    def _types(self, argument: Argument) -> list[DataType]:
        declared: Any = (_TYPES if argument.has_fixed_type else self.attrs)[argument.type]
        count = self.attrs[argument.count] if argument.count else 1
        if not isinstance(count, int) or count < 0:
            raise GraphError(f"{self.op.name} has {argument.count}={count!r}, which is not a count")
        if count > 1:
            enforce("NODES", count, f"{self.op.name} has {argument.count}={count:,}")
        if isinstance(declared, list | tuple) != (argument.count == ""):
            raise GraphError(f"{self.op.name} has a wrong kind of {argument.type!r}: {declared!r}")
        return list(declared) if argument.count == "" else [declared] * count

    def _known(self, argument: Argument, tensor: Any) -> Any:
        value = known_value(tensor)
        if value is None:
            raise UnknownInputError(
                f"the input {argument.name!r} of {self.op.name} must be known when compiling"
            )
        return value.tolist()


def op(
    names: str,
    signature: str,
    *,
    ignores: str = "",
    context: str = "",
    like: Callable[..., Any] | None = None,
) -> Callable[[Function], Function]:
    """Declares the ops `names`, separated by spaces, as the decorated function.

    `ignores` names attributes that cannot change the result, such as hints for a GPU. `context`
    names keyword parameters that the importer supplies, in place of attributes. A function that
    takes `**attrs` has the attributes of the function `like`.
    """

    def declare(function: Function) -> Function:
        for name in names.split():
            if name in OPS:
                raise ValueError(f"{name} is declared twice")
            ignored, supplied = frozenset(ignores.split()), frozenset(context.split())
            OPS[name] = Op(name, function, signature, ignored, supplied, like or function)
        return function

    return declare


def _arguments(text: str) -> tuple[Argument, ...]:
    return tuple(Argument.parse(part) for part in text.split(",") if part.strip())
