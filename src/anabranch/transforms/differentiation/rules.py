"""Applies the derivative of one primitive, in either mode.

A zero derivative times anything is zero here, so that the NaN or infinite slope of a value which
is never used does not leak. Only a product that came out as NaN is replaced, which keeps the
derivatives of that product right where its factor merely happens to be zero.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import numpy as np

from anabranch.ir.errors import UnsupportedError
from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import locate
from anabranch.ops.primitives import elementwise, layout, reductions
from anabranch.ops.primitives.derivatives import (
    Bilinear,
    Blank,
    Linear,
    Operand,
    Partials,
    Tangent,
    plus,
    where,
)
from anabranch.ops.tensor import Tensor
from anabranch.ops.tracing import bind
from anabranch.transforms.differentiation.markers import Pullback

Lookup = Callable[[Value], Any]


def derivative_of(node: Node) -> Any:
    """How a node without regions states its derivative, or None if it does not."""
    derivative = node.primitive.derivative
    return derivative(node.attrs) if callable(derivative) else derivative


def passing_positions(node: Node) -> Sequence[int]:
    """The inputs through which a derivative may pass."""
    derivative, positions = derivative_of(node), range(len(node.inputs))
    if isinstance(derivative, Partials):
        return [at for at in positions if derivative.rules[at]]
    return positions if derivative is None else positions[derivative.operands]


def _stated(node: Node) -> Any:
    derivative = derivative_of(node)
    if derivative is None:
        message = f"{node.primitive.name} has no derivative. Put ab.stop_gradient on its input."
        raise UnsupportedError(locate(message, node.origin))
    return derivative


def _named(node: Node, names: Sequence[str]) -> dict[str, Value]:
    values = dict(zip(("out", "x", "y"), (*node.outputs, *node.inputs), strict=False))
    return {name: values[name] for name in names if name in values}


def read_by_pullback(node: Node, active: Container[Value]) -> list[Value]:
    """The values that `pull_back` looks at. Of the others it needs only the sizes."""
    derivative, passing = _stated(node), passing_positions(node)
    wanted = [at for at in passing if node.inputs[at] in active]
    if isinstance(derivative, Partials):
        return [value for at in wanted for value in _named(node, derivative.reads(at)).values()]
    if isinstance(derivative, Bilinear):
        return [node.inputs[1 - at] for at in wanted]
    if isinstance(derivative, Pullback):
        return list(node.inputs[derivative.residuals])
    return [value for at, value in enumerate(node.inputs) if at not in passing]


def push_forward(node: Node, primal: Lookup, tangent: Lookup) -> Operand:
    """The tangent of the node's output. `tangent` gives None for zero."""
    derivative, passing = _stated(node), passing_positions(node)
    inputs, out = [primal(value) for value in node.inputs], primal(node.outputs[0])
    moving = {at: d for at in passing if (d := tangent(node.inputs[at])) is not None}
    if isinstance(derivative, Linear | Tangent):
        tangents = {
            at: moving[at] if at in moving else Blank.like(inputs[at]).zeros() for at in passing
        }
        if derivative.jvp is not None:
            return derivative.jvp(*tangents.values(), out, *inputs, **node.attrs)
        changes = [tangents]
    elif isinstance(derivative, Bilinear):
        changes = [{at: d} for at, d in moving.items()]
    else:
        shape = Blank.like(out).shape
        terms = [_partial(node, derivative, at, d, primal, shape) for at, d in moving.items()]
        total = plus(*terms) if len(terms) > 1 else terms[0]
        return total if total.ndim else bind(layout.broadcast, total, *shape)
    terms = [
        bind(node.primitive, *(change.get(at, x) for at, x in enumerate(inputs)), **node.attrs)
        for change in changes
    ]
    return plus(*terms) if len(terms) > 1 else terms[0]


def pull_back(
    node: Node, cotangents: list[Operand], active: Container[Value], primal: Lookup, blank: Lookup
) -> Iterator[tuple[Value, Any]]:
    """What the cotangents of the node's outputs add to that of each active input."""
    derivative, passing = _stated(node), passing_positions(node)
    wanted = [at for at in passing if node.inputs[at] in active]
    d = cotangents[0]
    if isinstance(derivative, Partials):
        shape = blank(node.outputs[0]).shape
        for at in wanted:
            part = _partial(node, derivative, at, d, primal, shape)
            if not node.inputs[at].tensor_type.rank:
                part = bind(reductions.reduce, part, axes=tuple(range(part.ndim)), kind="sum")
            yield node.inputs[at], part
        return
    if isinstance(derivative, Bilinear):
        for at in wanted:
            yield node.inputs[at], derivative.transposes[at](d, primal(node.inputs[1 - at]))
        return
    if isinstance(derivative, Pullback):
        residuals = [primal(value) for value in node.inputs[derivative.residuals]]
        parts = derivative.pull(residuals, cotangents, [blank(node.inputs[at]) for at in passing])
    else:
        inputs = [(blank if at in passing else primal)(v) for at, v in enumerate(node.inputs)]
        parts = derivative.transpose(d, *inputs, **node.attrs)
    for at, part in zip(passing, parts, strict=True):
        if part is not None and node.inputs[at] in active:
            yield node.inputs[at], part


def _partial(
    node: Node, derivative: Partials, at: int, d: Tensor, primal: Lookup, shape: Sequence[Any]
) -> Tensor:
    def aligned(x: Tensor) -> Tensor:
        """Unknown sizes that are not known to be equal would be broadcast against each other."""
        return bind(layout.reshape, x, *shape) if None in x.shape else x

    rule, names = derivative.rules[at], derivative.reads(at)
    assert rule is not None
    if not names:
        return rule(d)
    d = aligned(d)
    read = {name: aligned(primal(value)) for name, value in _named(node, names).items()}
    product = rule(d, **read, **{name: node.attrs[name] for name in names if name not in read})
    if derivative.selects or _is_harmless(d) or all(map(_is_harmless, read.values())):
        return product
    is_number = bind(elementwise.equal, product, product)
    return where(bind(elementwise.bitwise_or, d != 0, is_number), product, 0)


def _is_harmless(x: Tensor) -> bool:
    return x._array is not None and bool((np.isfinite(x._array) & (x._array != 0)).all())
