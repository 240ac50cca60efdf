"""Turns one node's record into the `Operation` that the graph's passes work with."""

import re
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from anabranch.dataflow.evaluation import Run
from anabranch.dataflow.halves import is_half, rounded_to, widened
from anabranch.dataflow.nodes import RANDOM_STATE, Kind, Node, Operation, Slot
from anabranch.dataflow.strings import is_string
from anabranch.importers.tensorflow import host as tensorflow_host
from anabranch.importers.tensorflow import ops as tensorflow_ops
from anabranch.importers.tensorflow import state as tensorflow_state
from anabranch.importers.tensorflow.files.records import (
    RESOURCE,
    STRING,
    VARIANT,
    Model,
    NodeRecord,
    OpaqueType,
    Shape,
)
from anabranch.importers.tensorflow.host.declaring import (
    MOVING_OPS,
    SHAPES,
    STRING_FORMS,
    on_host,
    on_numbers,
)
from anabranch.importers.tensorflow.ops import factorizations, matrices, signals
from anabranch.importers.tensorflow.ops.common import Unranked, expect_ranks
from anabranch.importers.tensorflow.ops.registry import OPS, Kernel, Op, UnknownInputError
from anabranch.importers.tensorflow.state import arrays, lists, messages, variables, variants
from anabranch.importers.tensorflow.state.declaring import TRAITS, Site
from anabranch.importers.tensorflow.state.messages import SHOWN_FORMAT
from anabranch.importers.tensorflow.state.structure import STRUCTURAL
from anabranch.importers.tensorflow.state.variants import VARIANT_FORMS
from anabranch.importers.tensorflow.surroundings import Surroundings
from anabranch.ir.types import ALL_DTYPES, COMPLEXES, is_inexact
from anabranch.support.errors import GraphError

# Importing them fills OPS.
FAMILIES = (*tensorflow_ops.FAMILIES, *tensorflow_state.FAMILIES, *tensorflow_host.FAMILIES)
_NUMERIC = frozenset(ALL_DTYPES)
_STORABLE = _NUMERIC | {VARIANT, STRING}
_CARRIED = _STORABLE | {RESOURCE}
# What these give depends on the layout, the range or the rounding of a half float,
# so they are told the type.
_SEE_HALVES = re.compile(
    r"Bitcast|FloorDiv|TruncateDiv|.*Segment(Max|Min)|.*(Uniform|dNormal|mNormal|Poisson)"
)
_TAKE_COMPLEX = [
    family.__name__
    for family in (arrays, lists, variables, variants, messages, matrices, factorizations, signals)
]
_STORED = ("dtype", "element_dtype")  # attributes that say what a variable or an array holds
_LAST_PRODUCER_WITHOUT_UNKNOWN_RANK = 21

Function = Callable[[Run, Node, list[Any]], Sequence[Any]]


@dataclass
class Meaning:
    """`fields` are those of an `Operation`. An op that is not declared has no kernel."""

    fields: dict[str, Any]
    kernel: Kernel | None = None
    shape: Shape = None
    bodies: list[Any] = field(default_factory=list)

    def operation(self, record: NodeRecord) -> Operation:
        attrs = self.kernel.attrs if self.kernel else record.attrs
        return Operation(type=record.op, attrs=attrs, record=record, **self.fields)


def interpret_record(record: NodeRecord, model: Model, around: Surroundings) -> Meaning:
    """Raises GraphError without the node's name, which the caller adds."""
    if record.op not in OPS:
        return _missing(record.op)
    if (
        record.op == "Const"
        and "dtype" in record.attrs
        and not _is_in(record.attrs["dtype"], _CARRIED)
    ):
        return _missing(f"Const of {record.attrs['dtype']}")
    kernel = OPS[record.op].configure(record.attrs)
    types = (*kernel.input_types, *kernel.output_types)
    for dtype in types:
        if not isinstance(dtype, np.dtype | OpaqueType):
            raise GraphError(f"an attribute that must be a type is {dtype!r}")
    if kernel.refusal:
        return _missing(kernel.refusal, kernel)
    stored = [kernel.attrs[name] for name in _STORED if name in kernel.attrs]
    has_strings = any(map(is_string, (*types, *stored)))
    has_halves = any(map(is_half, (*types, *stored)))
    if has_strings and record.op in STRING_FORMS:
        kernel = STRING_FORMS[record.op].configure(record.attrs)
    elif record.op == "StringFormat" and record.name in around.only_shown:
        kernel = SHOWN_FORMAT.configure(record.attrs)
    elif record.op in STRUCTURAL:
        return _structural(kernel, model.producer)
    if record.op in VARIANT_FORMS and kernel.attrs["T"] == VARIANT:
        form = partial(kernel.apply, VARIANT_FORMS[record.op])
        return Meaning({"kind": Kind.COMPUTE, "function": lambda _, __, xs: [form(xs)]}, kernel)
    name = kernel.op.name
    allowed = _CARRIED if name in TRAITS else _NUMERIC
    if name in MOVING_OPS or name in SHAPES:
        allowed = _NUMERIC | {STRING}
    if not _takes_complex(kernel.op):
        allowed -= set(COMPLEXES)
    refused = [x for x in types if not _is_in(x, allowed)]
    if "Table" in name or name == "NextAfter":
        refused += filter(is_half, types)
    refused += [x for x in stored if not _is_in(x, _STORABLE)]
    if refused:
        return _missing(f"{record.op} on {type_name(refused[0])}", kernel)
    if name in SHAPES:
        function = on_host(kernel)
    elif _divides_by_constant(record, kernel, around):
        function = _times_reciprocal
    else:
        keeps_types = not (has_strings or has_halves) or TRAITS.get(name, {}).get("on_host")
        keeps_types = keeps_types or _SEE_HALVES.match(name)
        function = _function(kernel if keeps_types else on_numbers(kernel), model)
    if has_halves and name not in MOVING_OPS and name not in TRAITS:
        function = _rounding(function)
    fields = {"kind": Kind.COMPUTE, "function": function, **TRAITS.get(name, {})}
    if fields.pop("on_host", False):
        fields["makes_strings"] = any(map(is_string, kernel.output_types))
        fields["changes_resources"] = fields.get("has_effects", False)
    if "slot" in fields:
        fields["slot"] = fields["slot"](record.name, kernel.attrs)
    if "state" in kernel.op.context:
        fields |= {"slot": _random_state(record.name, kernel), "has_effects": True}
    return Meaning(fields, kernel)


def _divides_by_constant(record: NodeRecord, kernel: Kernel, around: Surroundings) -> bool:
    divides = record.op in ("Div", "RealDiv") and is_inexact(widened(kernel.attrs["T"]))
    return divides and len(record.inputs) > 1 and around.is_constant(record.inputs[1])


def _times_reciprocal(run: Run, node: Node, inputs: list[Any]) -> Sequence[Any]:
    """As TensorFlow's optimizer does. The last bit shows where a Floor follows."""
    expect_ranks(inputs)
    return [inputs[0] * rounded_to(1 / inputs[1], node.outputs[0].dtype)]


def _takes_complex(op: Op) -> bool:
    is_moving = op.name in MOVING_OPS and not op.name.startswith("Unique")  # which sort
    return is_moving or op.name in signals.COMPLEX_OPS or op.function.__module__ in _TAKE_COMPLEX


def type_name(dtype: Any) -> str:
    return "string" if _is_in(dtype, {STRING}) else str(dtype)


def _is_in(dtype: Any, dtypes: Set[Any]) -> bool:
    return isinstance(dtype, np.dtype | OpaqueType) and widened(dtype) in dtypes


def same_type(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) and first == second)


def _missing(refusal: str, kernel: Kernel | None = None) -> Meaning:
    return Meaning({"kind": Kind.MISSING, "refusal": refusal}, kernel)


def _structural(kernel: Kernel, producer: int) -> Meaning:
    fields = kernel.op.function(**{name: kernel.attrs[name] for name in kernel.op.parameters})
    shape, bodies = fields.pop("shape", None), fields.pop("bodies", [])
    if shape is not None and not isinstance(shape, tuple):
        raise GraphError(f"its attribute 'shape' is {shape!r}, which is not a shape")
    is_declared = fields["kind"] in (Kind.PLACEHOLDER, Kind.VARIABLE)
    if is_declared and shape == () and producer <= _LAST_PRODUCER_WITHOUT_UNKNOWN_RANK:
        shape = None
    if fields["kind"] is Kind.VARIABLE and not _is_in(kernel.attrs["dtype"], _NUMERIC):
        return _missing(f"{kernel.op.name} of {type_name(kernel.attrs['dtype'])}", kernel)
    if fields["kind"] is Kind.MERGE and not kernel.input_types:
        raise GraphError("a Merge needs at least one input")
    if kernel.op.name == "Identity" and kernel.attrs["T"] == np.dtype(bool):
        fields["forwards_reference"] = False  # a flag is read once for all of a cond's Switches
    return Meaning(fields, kernel, shape, bodies)


def _random_state(name: str, kernel: Kernel) -> Slot:
    if not all(isinstance(kernel.attrs.get(seed, 0), int) for seed in ("seed", "seed2")):
        raise GraphError(f"{kernel.op.name} has a seed that is not an integer")

    def initial() -> np.ndarray:
        return tensorflow_ops.initial_random_state(kernel.attrs).numpy()

    return Slot(name, RANDOM_STATE, None, initial, hidden=True)


def _rounding(function: Function) -> Function:
    def rounded(x: Any, dtype: Any) -> Any:
        if isinstance(x, Unranked):
            return replace(x, tensor=rounded_to(x.tensor, dtype))
        return rounded_to(x, dtype)

    def call(run: Run, node: Node, inputs: list[Any]) -> Sequence[Any]:
        pairs = zip(function(run, node, inputs), node.outputs, strict=True)
        return [rounded(x, output.dtype) for x, output in pairs]

    return call


def _function(kernel: Kernel, model: Model) -> Function:
    name, context = kernel.op.name, kernel.op.context

    def function(run: Run, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if inputs and isinstance(first := inputs[0], Unranked):
            if name in ("Reshape", "Neg"):
                [result] = function(run, node, [first.tensor, *inputs[1:]])
                return [result if name == "Reshape" else replace(first, tensor=result)]
            if name == "EnsureShape" and isinstance(kernel.attrs["shape"], tuple):
                inputs = [first.with_rank(len(kernel.attrs["shape"]))]
        expect_ranks(inputs)
        if "site" in context:
            return kernel(*inputs, site=Site(run, node, model))
        if "state" in context:
            return kernel(*inputs, state=run.store(node))
        try:
            return kernel(*inputs)
        except UnknownInputError:
            if name != "Sum":
                raise
            return [Unranked(kernel.op.function(*inputs, keep_dims=True), "the axes of the Sum")]

    return function
