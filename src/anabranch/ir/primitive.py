"""What defines a primitive, and the registry of all of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from anabranch.ir.graph import Node, Value
from anabranch.ir.types import Size, TensorType, Type
from anabranch.support.errors import ExecutionError, execution_error

PRIMITIVES: dict[str, Primitive] = {}
DIVISION_COST, MATH_COST = 8, 20  # in simple instructions, such as an addition


def always(node: Node) -> bool:
    return True


def never(node: Node) -> bool:
    return False


def has_unknown_sizes(node: Node) -> bool:
    """Sizes that the type rule could not compare are compared when the node runs."""
    return any(
        isinstance(size, Size)
        for value in (*node.inputs, *node.outputs)
        if isinstance(value.type, TensorType)
        for size in value.type.shape
    )


class Undefined(NamedTuple):
    """`rejects(y)` marks the integers that an op refuses as its second operand."""

    rejects: Callable[[Any], Any]
    fault: Fault


@dataclass(eq=False, repr=False)
class Primitive:
    """An op of the IR.

    infer(*values, **attrs)      the output's type, or None for no output; raises on a misuse
    evaluate(*arrays, **attrs)   the meaning, in NumPy; never changes its inputs; raises `Failure`
    shortcut(*values, **attrs)   an equal value that needs no such node, or None
    derivative                   a form from `primitives/derivatives.py`
    expansion(*tensors, **attrs) the same result from other primitives, for an exporter with no rule
    emulation(self, values, attrs)  its result for complex or half operands, from other primitives
    declines                     why it has no rule for "derivative", "batching" or "export"

    With `multiple_results`, `infer` and `evaluate` give sequences, and there is no shortcut.
    The other fields are traits, which passes ask for so that they need no lists of primitives.
    """

    name: str
    infer: Callable[..., Any]
    evaluate: Callable[..., Any]
    shortcut: Callable[..., Value | None] | None = None
    derivative: Any = None
    may_fail: Callable[[Node], bool] = has_unknown_sizes
    expansion: Callable[..., Any] | None = None
    declines: Mapping[str, str] = field(default_factory=dict)
    effect: bool = False
    emulation: Callable[..., Value | None] | None = None
    multiple_results: bool = False
    # How it is batched, if it needs no rule of its own.
    elementwise: bool = False
    along_axis: bool = False  # it works along its `axis` or `axes`, and alike across the others
    # What it does with its first operand.
    view: bool = False  # shows the elements where they lie
    repeats: bool = False  # a view that may show an element several times
    reads_part: bool = False  # its work does not grow with that operand
    update: bool = False  # changes a part, in place if nothing else reads the operand
    # What its operands are.
    moves: slice = field(default_factory=lambda: slice(0))  # those whose elements it passes on
    size_count: Callable[[Node], int] = never  # how many of the last ones are sizes of the result
    undefined: Undefined | None = None
    # What an element takes.
    cost: int = 1
    vectorises: bool = True

    def __new__(cls, name: str, *fields: Any, **named: Any) -> Primitive:
        return declare(name) if cls is Primitive else super().__new__(cls)  # others are private

    @property
    def rearranges(self) -> bool:
        """Whether it is a view that shows each element once."""
        return self.view and not self.repeats and not self.reads_part

    def refusal(self, rule: str) -> str:
        """The end of a message that says that there is no such rule: the reason, if it has one."""
        return f", as {self.declines[rule]}" if rule in self.declines else ""

    def output_types(self, inputs: Sequence[Value], attrs: dict[str, Any]) -> list[Type]:
        found = self.infer(*inputs, **attrs)
        return list(found) if self.multiple_results else [] if found is None else [found]

    def __reduce__(self) -> tuple[Any, ...]:
        return declare, (self.name,)

    def __repr__(self) -> str:
        return self.name


def declare(name: str) -> Primitive:
    """The primitive of this name, as a forward declaration: its definition fills in the object."""
    return PRIMITIVES.setdefault(name, object.__new__(Primitive))


@dataclass(frozen=True)
class Fault:
    """A way to fail at run time. Every engine reports it in the same words."""

    message: str  # a format string
    also: type[BaseException] | None = None

    def __call__(self, *values: Any) -> Failure:
        return Failure(self, values)

    def error(self, origin: str, values: tuple[Any, ...]) -> ExecutionError:
        return execution_error(self.also)(locate(self.message.format(*values), origin))


class Failure(Exception):
    """Raised by a kernel. The engine, which knows the origin, turns it into the user's error."""

    def __init__(self, fault: Fault, values: tuple[Any, ...]) -> None:
        self.fault = fault
        self.values = values

    def at(self, origin: str) -> ExecutionError:
        return self.fault.error(origin, self.values)


def locate(message: str, origin: str) -> str:
    return f"{message}\n  at {origin}" if origin else message


BAD_INDEX = Fault("index {} is out of bounds for an axis of size {}", IndexError)
BAD_SLICE = Fault("a slice of {} elements from index {} leaves an axis of size {}", IndexError)
BAD_RESHAPE = Fault("cannot reshape {} elements into {}", ValueError)
SIZE_MISMATCH = Fault("sizes {} and {} do not match", ValueError)
NEGATIVE_SIZE = Fault("a size cannot be negative, found {}", ValueError)
RAGGED_STACK = Fault("cannot stack results that differ in size: {} and {}", ValueError)
DIVISION_BY_ZERO = Fault("integer division by zero", ZeroDivisionError)
NEGATIVE_POWER = Fault("an integer cannot be raised to a negative integer power", ValueError)
INT_OVERFLOW = Fault(
    "a Python int outgrew 64 bits. Use floats, or np.int64 to wrap round, or apply a mask or a"
    " modulus before the value is used or carried to the next trip.",
    OverflowError,
)
BAD_LIST_INDEX = Fault("index {} is out of bounds for a list of length {}", IndexError)
UNWRITTEN = Fault("element {} of the list was never written")
