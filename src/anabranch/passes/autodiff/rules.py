"""Applies the derivative of one primitive, in either mode.

The derivative of a value that is never used is zero, and its slope may be NaN or infinite. So
wherever a derivative may have such gaps, zero times anything is zero: see `strong_zero`.
"""

import enum
import functools
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from anabranch import arrays
from anabranch.analysis.cost import estimated_bytes
from anabranch.analysis.queries import maker
from anabranch.ir.graph import Node, Value
from anabranch.ir.primitive import locate
from anabranch.passes.autodiff.markers import Pullback
from anabranch.primitives import elementwise, layout, reductions
from anabranch.primitives.derivatives import (
    OPERAND_NAMES,
    Bilinear,
    Blank,
    Jvp,
    Linear,
    Operand,
    Partials,
    Refusal,
    Tangent,
    choose,
    plus,
    where,
)
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.scopes import bind
from anabranch.tracing.tensor import Tensor, known_value

Lookup = Callable[[Value], Any]
_TINY = 3  # rows and columns
_WORTH_TESTING = 1 << 16  # bytes of a cotangent, which a test of the other factor leaves unread


class Gaps(enum.IntEnum):
    """Why a cotangent may be zero in places, whatever the values are."""

    NONE = 0
    CHOSEN = 1  # an element lost in a maximum or a minimum
    UNREAD = 2  # a branch was not taken, or an element was not read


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
        lack = f"{node.primitive} has no derivative{node.primitive.refusal('derivative')}"
        message = f"{lack}. Put ab.stop_gradient on its input."
        raise UnsupportedError(locate(message, node.origin))
    if isinstance(derivative, Refusal):
        raise UnsupportedError(locate(derivative.message, node.origin))
    return derivative


def _named(node: Node, names: Sequence[str]) -> dict[str, Value]:
    values = dict(zip(("out", *OPERAND_NAMES), (*node.outputs, *node.inputs), strict=False))
    return {name: values[name] for name in names if name in values}


def read_by_pullback(node: Node, active: Container[Value]) -> list[Value]:
    """The values that `pull_back` looks at. Of the others it needs only the sizes."""
    derivative, passing = _stated(node), passing_positions(node)
    wanted = [at for at in passing if node.inputs[at] in active]
    if isinstance(derivative, Partials):
        return [value for at in wanted for value in _named(node, derivative.reads(at)).values()]
    if isinstance(derivative, Bilinear):
        return [node.inputs[1 - at] for at in wanted]
    if isinstance(derivative, Jvp):
        return derivative.others(node.inputs)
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
        terms = [
            _partial(node, derivative, at, d, Gaps.UNREAD, primal, shape)
            for at, d in moving.items()
        ]
        total = functools.reduce(plus, terms)
        return total if total.ndim else bind(layout.broadcast, total, *shape)
    terms = [
        bind(node.primitive, *(change.get(at, x) for at, x in enumerate(inputs)), **node.attrs)
        for change in changes
    ]
    return plus(*terms) if len(terms) > 1 else terms[0]


class Sweep(Protocol):
    """What a pullback may ask of the backward sweep."""

    @property
    def activity(self) -> Container[Value]: ...
    def primal(self, value: Value) -> Operand: ...
    def blank(self, value: Value) -> Blank: ...
    def is_reused(self, value: Value) -> bool: ...


def pull_back(
    node: Node, cotangents: list[Operand], gaps: Gaps, sweep: Sweep
) -> Iterator[tuple[Value, Any, Gaps]]:
    """What the cotangents of the node's outputs add to that of each active input."""
    derivative, passing = _stated(node), passing_positions(node)
    wanted = [at for at in passing if node.inputs[at] in sweep.activity]
    d, primal, blank = cotangents[0], sweep.primal, sweep.blank
    parts: dict[int, Any] = {}
    if isinstance(derivative, Partials):
        shape = blank(node.outputs[0]).shape
        for at in wanted:
            parts[at] = _partial(node, derivative, at, d, gaps, primal, shape)
            if not node.inputs[at].tensor_type.rank:
                parts[at] = bind(
                    reductions.reduce, parts[at], axes=tuple(range(d.ndim)), kind="sum"
                )
        gaps = max(gaps, Gaps.CHOSEN) if derivative.selects else gaps
    elif isinstance(derivative, Bilinear):
        if len(wanted) == 2 and (own := _beside_its_transpose(node)) is not None:
            d, wanted = d + d.mT, [own]  # the two products are then one
        parts = {at: _product(node, derivative, at, d, gaps, sweep) for at in wanted}
    elif isinstance(derivative, Jvp):
        parts = {wanted[0]: derivative.transpose(d, *map(primal, derivative.others(node.inputs)))}
    elif isinstance(derivative, Pullback):
        residuals = [primal(value) for value in node.inputs[derivative.residuals]]
        found = derivative.pull(residuals, cotangents, [blank(node.inputs[at]) for at in passing])
        parts, gaps = dict(zip(passing, found, strict=True)), Gaps.UNREAD
    else:
        inputs = [(blank if at in passing else primal)(v) for at, v in enumerate(node.inputs)]
        parts = dict(zip(passing, derivative.transpose(d, *inputs, **node.attrs), strict=True))
    if node.primitive.update or node.primitive in elementwise.SELECTIONS:
        gaps = Gaps.UNREAD
    for at in wanted:
        yield node.inputs[at], parts[at], gaps


def _partial(
    node: Node,
    derivative: Partials,
    at: int,
    d: Tensor,
    gaps: Gaps,
    primal: Lookup,
    shape: Sequence[Any],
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
    is_safe = gaps is Gaps.NONE or derivative.selects or _is_plain(d)
    if is_safe or all(map(_is_plain, read.values())):
        return product
    return bind(elementwise.strong_zero, d, product)


def _is_plain(x: Tensor) -> bool:
    array = known_value(x)
    return array is not None and bool((np.isfinite(array) & (array != 0)).all())


def _beside_its_transpose(product: Node) -> int | None:
    """The position of `x` in `x @ x.mT` or `x.mT @ x`."""
    for at, x in enumerate(product.inputs):
        flipped, rank = maker(product.inputs[1 - at], layout.transpose), x.tensor_type.rank
        if flipped and flipped.inputs[0] is x:
            return at if flipped.attrs["axes"] == (*range(rank - 2), rank - 1, rank - 2) else None
    return None


def _is_tiny(product: Node) -> bool:
    sizes = (
        *product.inputs[0].tensor_type.known_shape[-2:],
        product.outputs[0].tensor_type.shape[-1],
    )
    return all(isinstance(size, int) and size <= _TINY for size in sizes)


def _term_by_term(d: Tensor, other: Tensor, at: int) -> Tensor:
    """The product that `_product` gives, in which a zero of `d` wins in each term."""
    left, right = (other.mT, d) if at else (d, other.mT)
    left, right = arrays.broadcast_arrays(left[..., None], right[..., None, :, :])
    return arrays.sum(bind(elementwise.strong_zero, right if at else left, left * right), axis=-2)


def _product(
    node: Node, derivative: Bilinear, at: int, d: Tensor, gaps: Gaps, sweep: Sweep
) -> Tensor:
    """Leaves out the NaNs of the other matrix's rows or columns that gave only unread results.

    A pass over a matrix that is large or shared could cost as much as the product. Then the product
    is only repaired when a cheaper test says so: of the result, or once for all trips.
    """
    transpose, other = derivative.transposes[at], sweep.primal(node.inputs[1 - at])
    known = known_value(other)
    if gaps is not Gaps.UNREAD or (known is not None and np.isfinite(known).all()):
        return transpose(d, other)
    own_bytes, other_bytes = (estimated_bytes(node.inputs[each]) for each in (at, 1 - at))
    is_reused = sweep.is_reused(node.inputs[1 - at])
    if _is_tiny(node) and not is_reused:
        return _term_by_term(d, other, at)
    if other_bytes <= own_bytes and not is_reused:

        def masked() -> Tensor:
            is_read = arrays.any(d != 0, axis=at - 2, keepdims=True)
            is_read = bind(layout.broadcast, is_read, *Blank.like(other).shape)
            return where(is_read | arrays.isfinite(other), other, 0)

        if estimated_bytes(node.outputs[0]) < _WORTH_TESTING:
            return transpose(d, masked())
        return transpose(d, choose(arrays.all(arrays.isfinite(other)), lambda: other, masked))
    plain = transpose(d, other)

    def repaired() -> Tensor:
        is_finite = arrays.isfinite(other)
        read, unusual = (arrays.astype(marks, d.dtype) for marks in (d != 0, ~is_finite))
        return where(transpose(read, unusual) > 0, plain, transpose(d, where(is_finite, other, 0)))

    tested = other if is_reused else plain
    return choose(arrays.all(arrays.isfinite(tested)), lambda: plain, repaired)
