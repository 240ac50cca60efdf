"""Tensors of a program that is being written in another format, with operators for formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import locate
from anabranch.support.errors import UnsupportedError

Shape = tuple[int | None, ...]


def _operator(name: str, swapped: bool = False) -> Callable[[Term, Any], Term]:
    def method(self: Term, other: Any) -> Term:
        return self.writer.apply(name, *((other, self) if swapped else (self, other)))

    return method


@dataclass(eq=False)
class Term:
    writer: Writer
    name: str
    dtype: np.dtype[Any]
    shape: Shape
    constant: np.ndarray[Any, Any] | None = None

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    equals, differs = _operator("equal"), _operator("not_equal")

    def __neg__(self) -> Term:
        return self("negative")

    def __abs__(self) -> Term:
        return self("abs")

    def __invert__(self) -> Term:
        return self("not")

    def __call__(self, name: str, *others: Any, **attrs: Any) -> Term:
        """The elementwise op `name`, with this as its first operand."""
        return self.writer.apply(name, self, *others, **attrs)

    def cast(self, dtype: Any) -> Term:
        """For values that the type can hold, and for integers, which wrap."""
        return self if self.dtype == dtype else self("cast", dtype=np.dtype(dtype))

    def is_nan(self) -> Term:
        return self.differs(self)

    def like(self, number: Any) -> Term:
        return self.writer.constant(np.array(number, self.dtype))


def where(pred: Term, if_true: Any, if_false: Any) -> Term:
    return pred("select", if_true, if_false)


class Writer:
    """Writes the nodes of a program in order. A format says how, by the name of the primitive.

    `rules[name](writer, node, *inputs)` gives a node's outputs. An elementwise op is written by
    `elementwise`, or where that gives None by its entry in `formulas`, in terms of other ones.
    """

    format: str
    rules: dict[str, Callable[..., Any]]
    formulas: dict[str, Callable[..., Term]]

    def __init__(self) -> None:
        self.terms: dict[Value, Term] = {}
        self._constants: dict[Any, Term] = {}

    def new_constant(self, array: np.ndarray[Any, Any]) -> Term:
        raise NotImplementedError

    def elementwise(self, name: str, operands: list[Term], **attrs: Any) -> Term | None:
        raise NotImplementedError

    def constant(self, value: Any) -> Term:
        array = np.asarray(value)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = self.new_constant(array)
        return self._constants[key]

    def apply(self, name: str, *operands: Any, **attrs: Any) -> Term:
        """Python numbers take the dtype of the last term among the operands."""
        model = [operand for operand in operands if isinstance(operand, Term)][-1]
        terms = [item if isinstance(item, Term) else model.like(item) for item in operands]
        return self.elementwise(name, terms, **attrs) or self.formulas[name](*terms, **attrs)

    def read(self, value: Value) -> Term:
        if value not in self.terms:
            self.terms[value] = self.constant(value.constant)
        return self.terms[value]

    def region(self, region: Region, arguments: Sequence[Term] = ()) -> list[Term]:
        self.define(region.params, arguments)
        for node in region.nodes:
            found = self.node(node, [self.read(value) for value in node.inputs])
            self.define(node.outputs, [found] if isinstance(found, Term) else found)
        return [self.read(value) for value in region.results]

    def like_outputs(self, node: Node) -> list[Term]:
        """Nameless terms with the types of the node's outputs."""
        types = [output.tensor_type for output in node.outputs]
        return [Term(self, "", type_.dtype, type_.known_shape) for type_ in types]

    def define(self, values: Sequence[Value], terms: Sequence[Term]) -> None:
        for value, term in zip(values, terms, strict=True):
            type_ = value.tensor_type
            self.terms[value] = Term(self, term.name, type_.dtype, type_.known_shape, term.constant)

    def node(self, node: Node, inputs: list[Term]) -> Term | Sequence[Term]:
        name = node.primitive.name
        if name in self.rules:
            return self.rules[name](self, node, *inputs)
        if node.primitive.elementwise:
            return self.apply(name, *inputs, **node.attrs)
        lack = f"{self.format} cannot express {name}{node.primitive.refusal('export')}"
        raise UnsupportedError(locate(f"{lack}. Keep it outside this computation.", node.origin))
