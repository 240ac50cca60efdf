"""StableHLO text for a lowered program, in MLIR's generic form, which changes least."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.backends.stablehlo.rules import RULES, array
from anabranch.ir.graph import Node, Region
from anabranch.ir.types import BOOL, is_exact, is_float
from anabranch.passes.legalise.formulas import FORMULAS
from anabranch.passes.legalise.terms import Shape, Term, Writer

_SPELT_ELEMENTS = 16
_COMPARISONS = {"equal": "EQ", "not_equal": "NE", "less": "LT", "less_equal": "LE"}
_OWN_NAMES = "floor ceil sqrt log tan tanh atan2 add subtract multiply divide maximum minimum"
_OPS = {
    **{name: name for name in (*_OWN_NAMES.split(), "not", "and", "or", "xor", "select")},
    "negative": "negate",
    "round": "round_nearest_even",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "sin": "sine",
    "cos": "cosine",
    "quotient": "divide",
    "fmod": "remainder",
    "move_left": "shift_left",
    "move_right": "shift_right_logical",
    "cast": "convert",
    "bitcast": "bitcast_convert",
}
# XLA's integer power is wrong for large exponents, and `abs` takes no unsigned type.
_FLOAT_OPS = {"pow": "power", "abs": "abs"}


def write_module(program: Region, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> str:
    writer = StableHloWriter()
    params = [writer.term(p.tensor_type.dtype, p.tensor_type.known_shape) for p in program.params]
    results = writer.region(program, params)
    arguments = _labelled([f"{param.name}: {_type(param)}" for param in params], inputs)
    returned = _labelled([_type(result) for result in results], outputs)
    body = [*writer.constant_lines, *writer.lines, _terminator("func.return", results)]
    lines = [
        f"module @{_quoted(name)} {{",
        f"  func.func public @main({arguments}) -> ({returned}) {{",
        *(f"    {line}" for line in body),
        "  }",
        "}",
    ]
    return "\n".join(lines) + "\n"


class StableHloWriter(Writer):
    format = "StableHLO"
    rules = RULES
    formulas = FORMULAS | {"atan": lambda x: x("atan2", 1)}

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.constant_lines: list[str] = []
        self._numbers = itertools.count()

    def term(self, dtype: np.dtype[Any], shape: Shape) -> Term:
        return Term(self, f"%v{next(self._numbers)}", dtype, tuple(shape))

    def new_constant(self, array: np.ndarray[Any, Any]) -> Term:
        term = self.term(array.dtype, array.shape)
        term.constant = array
        line = f"{term.name} = stablehlo.constant dense<{_elements(array)}> : {_type(term)}"
        self.constant_lines.append(line)
        return term

    def emit(
        self,
        op: str,
        operands: Sequence[Term],
        like: Sequence[Term],
        attrs: str = "",
        blocks: Sequence[list[str]] = (),
    ) -> list[Term]:
        """Writes an op whose results have the types of `like`."""
        results = [self.term(model.dtype, model.shape) for model in like]
        head = f'"stablehlo.{op}"({_names(operands)})' + (f" <{{{attrs}}}>" if attrs else "")
        head = f"{_names(results)} = {head}" if results else head
        tail = f" : ({_types(operands)}) -> ({_types(results)})"
        for number, block in enumerate(blocks):
            self.lines += ["}, {" if number else head + " ({", *block]
        self.lines.append(("})" if blocks else head) + tail)
        return results

    def op(
        self, op: str, operands: Sequence[Term], shape: Shape, attrs: str = "", dtype: Any = None
    ) -> Term:
        """An op with one result, which has the first operand's dtype unless told otherwise."""
        model = Term(self, "", operands[0].dtype if dtype is None else dtype, tuple(shape))
        return self.emit(op, operands, [model], attrs)[0]

    def block(self, like: Sequence[Term], build: Callable[..., Sequence[Term]]) -> list[str]:
        """The lines of a region whose parameters have the types of `like`."""
        params = [self.term(model.dtype, model.shape) for model in like]
        outer, self.lines = self.lines, []
        terminator = _terminator("stablehlo.return", build(*params))
        inner, self.lines = self.lines, outer
        header = f"^bb0({', '.join(f'{param.name}: {_type(param)}' for param in params)}):"
        return [header] * bool(params) + [f"  {line}" for line in (*inner, terminator)]

    def broadcast(self, x: Term, shape: Shape, axes: Sequence[int] | None = None) -> Term:
        if x.shape == tuple(shape):
            return x
        axes = range(len(shape) - len(x.shape), len(shape)) if axes is None else axes
        return self.op("broadcast_in_dim", [x], shape, f"broadcast_dimensions = {array(axes)}")

    def elementwise(self, name: str, operands: list[Term], **attrs: Any) -> Term | None:
        dtype = attrs.get("dtype", operands[-1].dtype)
        op = _OPS.get(name) or (_FLOAT_OPS.get(name) if is_float(dtype) else None)
        if op is None and name not in _COMPARISONS:
            return None
        shape = max((operand.shape for operand in operands), key=len)
        operands = [self.broadcast(operand, shape) for operand in operands]
        if op is not None:
            return self.op(op, operands, shape, dtype=dtype)
        direction = f"comparison_direction = #stablehlo<comparison_direction {_COMPARISONS[name]}>"
        return self.op("compare", operands, shape, direction, BOOL)

    def node(self, node: Node, inputs: list[Term]) -> Term | Sequence[Term]:
        types = [output.tensor_type for output in node.outputs]
        if len(types) == 1 and types[0].count == 0 and not node.has_effects:
            return self.constant(np.zeros(types[0].shape, types[0].dtype))  # type: ignore[arg-type]
        return super().node(node, inputs)


def _type(term: Term) -> str:
    bits = 8 * term.dtype.itemsize
    element = {"b": "i1", "i": f"i{bits}", "u": f"ui{bits}", "f": f"f{bits}"}[term.dtype.kind]
    return f"tensor<{''.join(f'{size}x' for size in term.shape)}{element}>"


def _types(terms: Sequence[Term]) -> str:
    return ", ".join(map(_type, terms))


def _names(terms: Sequence[Term]) -> str:
    return ", ".join(term.name for term in terms)


def _terminator(op: str, results: Sequence[Term]) -> str:
    return f'"{op}"({_names(results)}) : ({_types(results)}) -> ()'


def _labelled(items: Sequence[str], labels: Sequence[str]) -> str:
    pairs = itertools.zip_longest(items, labels)
    return ", ".join(
        item if label is None else f"{item} {{anabranch.name = {_quoted(label)}}}"
        for item, label in pairs
    )


def _quoted(text: str) -> str:
    plain = set(range(32, 127)) - set(b'"\\')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:02X}" for b in text.encode()) + '"'


def _elements(values: np.ndarray[Any, Any]) -> str:
    if values.size == 0:
        return ""
    # Versions of MLIR differ in how they pack booleans into bytes.
    if values.size > _SPELT_ELEMENTS and values.dtype != BOOL:
        return f'"0x{values.astype(values.dtype.newbyteorder("<")).tobytes().hex().upper()}"'
    if values.ndim:
        return f"[{', '.join(_elements(np.asarray(row)) for row in values)}]"
    if is_exact(values.dtype):
        return str(values).lower()
    if np.isfinite(values):
        return f"{float(values):.{2 * values.itemsize}e}"
    return f"0x{int(values.view(f'u{values.itemsize}')):X}"
