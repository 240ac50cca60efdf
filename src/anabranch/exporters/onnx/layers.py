"""Convolutions, pools and their activations as ONNX's own ops, which runtimes fuse.

This works on the program as it was traced, where each is still a call with the attribute `layer`.
One that ONNX's op cannot express is inlined as usual. ONNX has the channels first; ONNX Runtime
cancels the transposes between one layer and the next.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anabranch.arrays import exp, maximum
from anabranch.arrays.convolution import Layer, Window
from anabranch.arrays.effects import check
from anabranch.arrays.manipulation import expand_dims, moveaxis, permute_dims, squeeze
from anabranch.arrays.slices import slice_axis
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import Primitive
from anabranch.ir.types import TensorType
from anabranch.passes.pipeline import simplify
from anabranch.primitives import layout
from anabranch.primitives.rules import shape_from
from anabranch.tracing.replay import Replay
from anabranch.tracing.scopes import bind, wrap
from anabranch.tracing.shapes import reshape_to, same_size, sizes
from anabranch.tracing.staging import Program, trace_program
from anabranch.tracing.tensor import Tensor, known_value

_NAMES = {
    "correlate": "Conv",
    "correlate_transposed": "ConvTranspose",
    "max_pool": "MaxPool",
    "average_pool": "AveragePool",
    "relu": "Relu",
    "relu6": "Clip",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
}


class _OnnxOp(Primitive):
    """No engine or other exporter ever sees it."""


def _type(x: Value, *others: Value, **_: Any) -> TensorType:
    """The last operands are the sizes of the result."""
    return TensorType(x.tensor_type.dtype, shape_from(others[len(others) - x.tensor_type.rank :]))


def _evaluate(*_: Any, op: str, **__: Any) -> Any:
    raise AssertionError(f"{op} is staged only for an operand that is not a constant")


onnx_op = _OnnxOp("onnx_op", _type, _evaluate)


def has_layers(program: Program) -> bool:
    return any("layer" in node.attrs for node in program.region.walk())


def with_layers(program: Program) -> Region:
    """The simplified program, with its variables as constants."""
    values = [cell.content for cell in program.reads]
    types = [x.type for x in program.region.params[: len(program.region.params) - len(values)]]
    traced = trace_program(lambda own: _Layers().region(program.region, [*own, *values]), types)
    return simplify(traced.region)


class _Layers(Replay):
    def call(self, node: Node, inputs: list[Value]) -> Sequence[Any]:
        results, layer = self.region(node.regions[0], inputs), _layer_of(node)
        if layer is None or layer.kind == "space_to_batch":
            return results
        if layer.kind == "batch_to_space":
            found = self._dilated(node, layer, wrap(results[0]))
        else:
            found = _staged(layer, wrap(results[0]), *map(wrap, inputs))
        return results if found is None else [found]

    def _dilated(self, join: Node, blocks: Layer, like: Tensor) -> Tensor | None:
        """One dilated convolution for a plain one between `space_to_batch` and its inverse."""
        rank = len(blocks.axes)
        plain = _source(join.inputs[0], "correlate", rank)
        split = plain and _source(plain.inputs[0], "space_to_batch", rank)
        if plain is None or split is None or split.attrs["layer"].axes != blocks.axes:
            return None
        layer, x = plain.attrs["layer"], wrap(self[split.inputs[0]])
        filter = wrap(self[plain.inputs[1]])
        if any((a.stride, a.dilation, a.before, a.after) != (1, 1, 0, 0) for a in layer.axes):
            return None
        if (x.ndim, like.ndim) != (rank + 2, rank + 2):
            return None
        moves = zip(layer.axes[-rank:], sizes(x)[1:-1], blocks.axes, strict=True)
        dilated = [Window(n, a.width, 1, block.dilation, 0, 0) for a, n, block in moves]
        units = layer.axes[:-rank]

        def raised(y: Tensor) -> Tensor:
            return reshape_to(y, (sizes(y)[0], *[1] * len(units), *sizes(y)[1:]))

        found = _staged(replace(layer, axes=(*units, *dilated)), raised(like), raised(x), filter)
        return None if found is None else reshape_to(found, sizes(like))


def _layer_of(node: Node) -> Layer | None:
    layer = node.attrs.get("layer")
    # Forward mode adds tangents to a call, and leaves its attributes.
    return layer if layer and (len(node.inputs), len(node.outputs)) == (layer.operands, 1) else None


def _source(value: Value, kind: str, rank: int) -> Node | None:
    """The layer that gave `value`, but for axes of size 1 before the last `rank` spatial ones."""
    given = value
    while given.node and given.node.primitive is layout.reshape:
        given = given.node.inputs[0]
    layer = given.node and _layer_of(given.node)
    if not layer or layer.kind != kind or not rank:
        return None
    one, other = (x.tensor_type.known_shape[1:] for x in (value, given))
    last = one[-rank - 1 :]
    if len(last) <= rank or not all(last) or last != other[-rank - 1 :]:
        return None
    return given.node if {*one[: -rank - 1], *other[: -rank - 1]} <= {1} else None


def _softplus(x: Tensor) -> Tensor:
    """ONNX Runtime's own is not vectorised. log(1 + e) is the series of 2 atanh(e / (2 + e))."""
    small = exp(-abs(x))
    ratio = small / (1 + 0.5 * small)
    square, series = ratio * ratio, 0.0
    for n in range(6, 0, -1):
        series = (series + 1 / ((2 * n + 1) * 4**n)) * square
    return maximum(x, 0) + ratio * (1 + series)


def _moved(x: Tensor, source: int, target: int, is_line: bool) -> Tensor:
    """Moves the channels between the axes 1 and -1.

    An image that is one line is moved without its height. The reshapes that gave it one then
    cancel, and so can the transposes. The op keeps it: ONNX Runtime is quicker in two dimensions.
    """
    if not is_line:
        return moveaxis(x, source, target)
    line = squeeze(x, 2 if source == 1 else 1)
    return expand_dims(moveaxis(line, source, target), axis=2 if target == 1 else 1)


def _staged(layer: Layer, like: Tensor, x: Tensor, *filters: Tensor) -> Tensor | None:
    """`like` is the result by the general formula, of which only the sizes are used."""
    if x.dtype != np.float32 or known_value(x) is not None or 0 in (*x.shape, *like.shape):
        return None
    if layer.kind == "sigmoid":  # ONNX Runtime's own loses small results, and its Where is slow
        return 1 / (1 + exp(-x))
    if layer.kind == "softplus":
        return _softplus(x)
    if layer.kind in ("relu", "relu6", "softmax", "log_softmax"):
        limits = [np.float32(0), np.float32(6)] * (layer.kind == "relu6")
        return bind(onnx_op, x, *limits, *sizes(x), op=_NAMES[layer.kind], options=())
    axes, shape = layer.axes, sizes(like)
    options: dict[str, Any] = {
        "kernel_shape": tuple(axis.width for axis in axes),
        "strides": tuple(axis.stride for axis in axes),
    }
    pads = (*(axis.before for axis in axes), *(axis.after for axis in axes))
    is_transposed = layer.kind == "correlate_transposed"
    if is_transposed:
        # It gives all that any input size could need, and is cut to size afterwards.
        if None in pads[: len(axes)]:
            return None
        options["output_padding"] = tuple(axis.stride - 1 for axis in axes)
        pairs = zip(sizes(x)[1:-1], axes, strict=True)
        shape = (shape[0], *(n * a.stride + a.span - 1 for n, a in pairs), shape[-1])
    elif None not in pads:
        options["pads"] = pads
        if not filters and any(max(a.before, a.after) >= a.width for a in axes):
            return None
    elif all(axis.is_same and axis.dilation == 1 and axis.stride <= axis.width for axis in axes):
        options["auto_pad"] = "SAME_UPPER"
    else:
        return None
    for axis, count in zip(axes if "pads" in options else (), shape[1:-1], strict=False):
        if not isinstance(count, int):  # ONNX Runtime would round no windows up to one
            check(count > 0, f"the input is too small for a window of {axis.span}")
    weights = [permute_dims(w, (w.ndim - 1, w.ndim - 2, *range(w.ndim - 2))) for w in filters]
    if filters:
        channels, depth = (like if is_transposed else x).shape[-1], filters[0].shape[-2]
        options["dilations"] = tuple(axis.dilation for axis in axes)
        options["group"] = channels // depth if channels and depth else 1
    is_line = len(axes) == 2 and x.shape[1] == 1 and same_size(shape[1], 1)
    y = bind(
        onnx_op,
        _moved(x, -1, 1, is_line),
        *weights,
        *(shape[0], shape[-1], *shape[1:-1]),
        op=_NAMES[layer.kind],
        options=tuple(options.items()),
    )
    y = _moved(y, 1, -1, is_line)
    for position, axis in enumerate(axes if is_transposed else (), start=1):
        y = slice_axis(y, position, axis.before, sizes(like)[position])
    return reshape_to(y, sizes(like))
