"""The fused LSTM and GRU cells."""

from collections.abc import Sequence

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes
from anabranch.arrays.control import scan
from anabranch.arrays.slices import pad_axis, slice_axis
from anabranch.importers.tensorflow.ops.common import ensure, expect_rank, scalar
from anabranch.importers.tensorflow.ops.derivatives import straight_through, without_derivative
from anabranch.importers.tensorflow.ops.layout import split
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

_LSTM = (
    "x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T"
    " -> i: T, cs: T, f: T, o: T, ci: T, co: T, h: T"
)


def _lstm_step(
    gates: Tensor,
    order: str,
    cell: Tensor,
    peepholes: Sequence[Tensor] | None,
    forget_bias: float,
    cell_clip: float,
) -> tuple[Tensor, ...]:
    """`order` spells the gates' columns: input, candidate, forget and output."""
    parts = dict(zip(order, split(1, gates, num_split=4), strict=True))
    cell = ensure_sizes(cell, sizes(parts["i"]), "cs_prev")
    admit, forget, emit = parts["i"], parts["f"] + forget_bias, parts["o"]
    if peepholes:
        admit, forget = admit + cell * peepholes[0], forget + cell * peepholes[1]
    admit, forget, candidate = xp.sigmoid(admit), xp.sigmoid(forget), xp.tanh(parts["c"])
    cell = candidate * admit + cell * forget
    if cell_clip > 0:
        cell = straight_through(lambda x: xp.clip(x, -cell_clip, cell_clip))(cell)
    emit = xp.sigmoid(emit + cell * peepholes[2] if peepholes else emit)
    squashed = xp.tanh(cell)
    return admit, cell, forget, emit, candidate, squashed, squashed * emit


@op("LSTMBlockCell", _LSTM)
def lstm_cell(
    x: Tensor,
    cell: Tensor,
    hidden: Tensor,
    weights: Tensor,
    *others: Tensor,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
) -> tuple[Tensor, ...]:
    *peepholes, bias = others
    gates = xp.concat([x, hidden], axis=1) @ weights + bias
    return _lstm_step(gates, "icfo", cell, peepholes * use_peephole, forget_bias, cell_clip)


@op(
    "LSTMBlockCellGrad",
    "x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T,"
    " i: T, cs: T, f: T, o: T, ci: T, co: T, cs_grad: T, h_grad: T"
    " -> cs_prev_grad: T, dicfo: T, wci_grad: T, wcf_grad: T, wco_grad: T",
)
def lstm_cell_gradient(*inputs: Tensor, use_peephole: bool) -> tuple[Tensor, ...]:
    before, peepholes = inputs[1], inputs[4:7]
    admit, cell, forget, emit, candidate, squashed, d_cell, d_hidden = inputs[8:]
    d_emit = emit * (1 - emit) * d_hidden * squashed
    d_cell = d_cell + (1 - squashed * squashed) * d_hidden * emit
    if use_peephole:
        d_cell = d_cell + d_emit * peepholes[2]
    d_candidate = (1 - candidate * candidate) * d_cell * admit
    d_forget = forget * (1 - forget) * d_cell * before
    d_admit = admit * (1 - admit) * d_cell * candidate
    d_gates = xp.concat([d_admit, d_candidate, d_forget, d_emit], axis=1)
    if not use_peephole:
        return d_cell * forget, d_gates, *map(xp.zeros_like, peepholes)
    d_before = d_cell * forget + d_admit * peepholes[0] + d_forget * peepholes[1]
    seen = (d_admit * before, d_forget * before, d_emit * cell)
    return d_before, d_gates, *(xp.sum(each, axis=0) for each in seen)


def _lstm_sequence(
    inputs: Sequence[Tensor], order: str, forget_bias: float, cell_clip: float, use_peephole: bool
) -> tuple[Tensor, ...]:
    limit, x, cell, hidden, weights, *peepholes, bias = inputs
    expect_rank(x, 3, "x")
    (whole, _, depth), steps = sizes(x), scalar(limit)
    x = ensure((steps >= 0) & (steps <= whole), x, "seq_len_max is not from 0 to {}", whole)
    recurrent = slice_axis(weights, 0, depth, sizes(weights)[0] - depth)

    def step(state: tuple[Tensor, Tensor], driven: Tensor) -> tuple[object, object]:
        gates = driven + state[1] @ recurrent
        outputs = _lstm_step(
            gates, order, state[0], peepholes * use_peephole, forget_bias, cell_clip
        )
        return (outputs[1], outputs[6]), outputs

    # The inputs' share of the gates is one large product, outside the loop.
    driven = slice_axis(x, 0, 0, steps) @ slice_axis(weights, 0, 0, depth) + bias
    _, outputs = scan(step, (cell, hidden), driven)
    return tuple(pad_axis(output, 0, 0, whole - steps) for output in outputs)


@op("BlockLSTM", f"seq_len_max: int64, {_LSTM}")
def lstm(
    *inputs: Tensor, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> tuple[Tensor, ...]:
    return _lstm_sequence(inputs, "icfo", forget_bias, cell_clip, use_peephole)


@op("BlockLSTMV2", f"seq_len_max: int64, {_LSTM}")
def lstm_in_cudnn_order(
    *inputs: Tensor, cell_clip: float = 0.0, use_peephole: bool = False
) -> tuple[Tensor, ...]:
    """TensorFlow's gradient takes the gates in the order of BlockLSTM."""
    outputs = _lstm_sequence(inputs, "ifco", 0.0, cell_clip, use_peephole)
    return tuple(without_derivative(x, "BlockLSTMV2") for x in outputs)


@op("GRUBlockCell", "x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T -> r: T, u: T, c: T, h: T")
def gru_cell(
    x: Tensor,
    hidden: Tensor,
    gate_weights: Tensor,
    weights: Tensor,
    gate_bias: Tensor,
    bias: Tensor,
) -> tuple[Tensor, ...]:
    gates = xp.sigmoid(xp.concat([x, hidden], axis=1) @ gate_weights + gate_bias)
    reset, update = split(1, gates, num_split=2)
    candidate = xp.tanh(xp.concat([x, hidden * reset], axis=1) @ weights + bias)
    return reset, update, candidate, update * (hidden - candidate) + candidate


@op(
    "GRUBlockCellGrad",
    "x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T, r: T, u: T, c: T, d_h: T"
    " -> d_x: T, d_h_prev: T, d_c_bar: T, d_r_bar_u_bar: T",
)
def gru_cell_gradient(*inputs: Tensor) -> tuple[Tensor, ...]:
    x, hidden, gate_weights, weights, _, _, reset, update, candidate, dy = inputs

    def halves(joined: Tensor) -> tuple[Tensor, Tensor]:
        depth = sizes(x)[1]
        return slice_axis(joined, 1, 0, depth), slice_axis(joined, 1, depth, sizes(hidden)[1])

    d_candidate = dy * (1 - update) * (1 - candidate * candidate)
    dx, d_gated = halves(d_candidate @ weights.T)
    d_reset = d_gated * hidden * reset * (1 - reset)
    d_gates = xp.concat([d_reset, dy * (hidden - candidate) * update * (1 - update)], axis=1)
    dx_by_gates, d_hidden = halves(d_gates @ gate_weights.T)
    return dx + dx_by_gates, d_hidden + d_gated * reset + dy * update, d_candidate, d_gates
