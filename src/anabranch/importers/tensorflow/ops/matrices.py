"""Matrix products and diagonals."""

from typing import Any, Literal

from anabranch import arrays as xp
from anabranch.arrays.arguments import ensure_sizes, least, most, product
from anabranch.arrays.creation import positions
from anabranch.importers.tensorflow.ops.common import (
    Size,
    ensure,
    expect,
    expect_rank,
    scalar,
    single,
    take,
)
from anabranch.importers.tensorflow.ops.derivatives import without_derivative
from anabranch.importers.tensorflow.ops.registry import op
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor

Alignment = Literal["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"]
Band = int | list[int]


def matrices(x: Tensor, transposed: bool = False) -> Tensor:
    expect(x.ndim >= 2, f"a matrix is needed, not a tensor of rank {x.ndim}")
    return x.mT if transposed else x


def adjoint_if(x: Tensor, flag: bool) -> Tensor:
    return matrices(xp.conj(x) if flag else x, flag)


@op("MatMul", "a: T, b: T -> product: T", ignores="grad_a grad_b")
@op(
    "SparseMatMul",
    "a: Ta=float32, b: Tb=float32 -> product: float32",
    ignores="a_is_sparse b_is_sparse",
)
def matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    expect_rank(a, 2, "a")
    expect_rank(b, 2, "b")
    return matrices(a, transpose_a) @ matrices(b, transpose_b)


@op("BatchMatMulV2", "x: T, y: T -> output: T", ignores="grad_x grad_y")
def batch_matmul(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return adjoint_if(x, adj_x) @ adjoint_if(y, adj_y)


@op("BatchMatMul", "x: T, y: T -> output: T", ignores="grad_x grad_y", like=batch_matmul)
def batch_matmul_unbroadcast(x: Tensor, y: Tensor, **flags: bool) -> Tensor:
    return batch_matmul(x, ensure_sizes(y, (*sizes(x)[:-2], *sizes(y)[-2:]), "y"), **flags)


@op("BatchMatMulV3", "x: Ta, y: Tb -> output: Tout", ignores="grad_x grad_y")
def batch_matmul_widening(
    x: Tensor, y: Tensor, *, Tout: Any, adj_x: bool = False, adj_y: bool = False
) -> Tensor:
    return batch_matmul(xp.astype(x, Tout), xp.astype(y, Tout), adj_x=adj_x, adj_y=adj_y)


@op("Diag", "diagonal: T -> output: T")
def diagonal_tensor(x: Tensor) -> Tensor:
    expect(x.ndim > 0, "the diagonal must have at least one axis")
    return xp.reshape(diagonal_matrix(xp.reshape(x, (-1,))), (*sizes(x), *sizes(x)))


@op("DiagPart", "input: T -> diagonal: T")
def tensor_diagonal(x: Tensor) -> Tensor:
    half = sizes(x)[: x.ndim // 2]
    x = ensure_sizes(x, (*half, *half), "the input")
    return xp.reshape(matrix_diagonal(xp.reshape(x, (product(half), product(half)))), half)


def _band_limits(band: Band) -> tuple[int, int]:
    limits = [band] if isinstance(band, int) else band
    expect(len(limits) in (1, 2) and limits[0] <= limits[-1], f"k={band} is not a band")
    return limits[0], limits[-1]


def _longest(height: Size, width: Size, low: int, high: int) -> Size:
    return least(height + min(high, 0), width - max(low, 0))


def _span(offset: Tensor, height: Size, width: Size, longest: Size, align: str) -> tuple[Any, Any]:
    """Where each diagonal starts in its row of the packed form, and its length."""
    length = xp.minimum(height + xp.minimum(offset, 0), width - xp.maximum(offset, 0))
    above, below = (side == "LEFT" for side in align.split("_"))
    on_left = ((offset >= 0) & above) | ((offset <= 0) & below)
    return xp.where(on_left, 0, longest - length), length


def _from_last_two(x: Tensor, flat: Tensor) -> Tensor:
    """Picks from each matrix by row-major position."""
    merged = xp.reshape(x, (*sizes(x)[:-2], product(sizes(x)[-2:])))
    return take(merged, flat, merged.ndim - 1)


@op("MatrixDiagPartV3", "input: T, k: known int32, padding_value: T -> diagonal: T")
def read_band(x: Tensor, band: Band, fill: Tensor, *, align: Alignment = "RIGHT_LEFT") -> Tensor:
    low, high = _band_limits(band)
    height, width = sizes(matrices(x))[-2:]
    x = _ensure_band(x, low, high)
    longest = _longest(height, width, low, high)
    offset = high - positions(high - low + 1, 1)
    start, length = _span(offset, height, width, longest, align)
    along = positions(longest) - start
    inside = (along >= 0) & (along < length)
    flat = (along - xp.minimum(offset, 0)) * width + along + xp.maximum(offset, 0)
    packed = xp.where(inside, _from_last_two(x, xp.where(inside, flat, 0)), single(fill, "padding"))
    return packed[..., 0, :] if low == high else packed


@op("MatrixSetDiagV3", "input: T, diagonal: T, k: known int32 -> output: T")
def write_band(x: Tensor, packed: Tensor, band: Band, *, align: Alignment = "RIGHT_LEFT") -> Tensor:
    low, high = _band_limits(band)
    height, width = sizes(matrices(x))[-2:]
    longest = _longest(height, width, low, high)
    packed = packed[..., None, :] if low == high else packed
    packed = ensure_sizes(packed, (*sizes(x)[:-2], high - low + 1, longest), "the diagonals")
    row, column = positions(height, 1), positions(width)
    offset = column - row
    start, _ = _span(offset, height, width, longest, align)
    inside = (offset >= low) & (offset <= high)
    flat = xp.where(inside, (high - offset) * longest + start + xp.minimum(row, column), 0)
    return xp.where(inside, _from_last_two(packed, flat), _ensure_band(x, low, high))


def _ensure_band(x: Tensor, low: int, high: int) -> Tensor:
    height, width = sizes(x)[-2:]
    fits = ((low > -height) | (low == 0)) & ((high < width) | (high == 0))
    return ensure(fits, x, f"the diagonals {low} to {high} are not all in the matrix")


_NEW_BAND = (
    "diagonal: T, k: known int32, num_rows: known int32, num_cols: known int32, padding_value: T"
    " -> output: T"
)


@op("MatrixDiagV3", _NEW_BAND)
def band_matrix(
    packed: Tensor,
    band: Band,
    height: int,
    width: int,
    fill: Tensor,
    *,
    align: Alignment = "RIGHT_LEFT",
) -> Tensor:
    low, high = _band_limits(band)
    expect(packed.ndim > (low != high), "the diagonals have too few axes")
    longest = sizes(packed)[-1]
    needed: list[Size] = [longest - min(high, 0), longest + max(low, 0)]
    if height == width == -1:
        shape = [most(*needed)] * 2
    else:
        shape = [needed[0] if height == -1 else height, needed[1] if width == -1 else width]
    batch = sizes(packed)[: -1 if low == high else -2]
    background = xp.broadcast_to(single(fill, "padding_value"), (*batch, *shape))
    return write_band(background, packed, band, align=align)


def _left_aligned(result: Tensor, band: Band) -> Tensor:
    """TensorFlow's gradients of the second versions align a band as the third versions do."""
    low, high = _band_limits(band)
    return result if low == high else without_derivative(result, "a band of diagonals before V3")


@op("MatrixDiagPartV2", "input: T, k: known int32, padding_value: T -> diagonal: T")
def read_left_band(x: Tensor, band: Band, fill: Tensor) -> Tensor:
    return _left_aligned(read_band(x, band, fill, align="LEFT_LEFT"), band)


@op("MatrixSetDiagV2", "input: T, diagonal: T, k: known int32 -> output: T")
@op("MatrixSetDiag", "input: T, diagonal: T -> output: T")
def write_left_band(x: Tensor, packed: Tensor, band: Band = 0) -> Tensor:
    return _left_aligned(write_band(x, packed, band, align="LEFT_LEFT"), band)


@op("MatrixDiagV2", _NEW_BAND)
def left_band_matrix(packed: Tensor, band: Band, height: int, width: int, fill: Tensor) -> Tensor:
    return _left_aligned(band_matrix(packed, band, height, width, fill, align="LEFT_LEFT"), band)


@op("MatrixDiagPart", "input: T -> diagonal: T")
def matrix_diagonal(x: Tensor) -> Tensor:
    return read_band(x, 0, xp.zeros((), dtype=x.dtype))


@op("MatrixDiag", "diagonal: T -> output: T")
def diagonal_matrix(x: Tensor) -> Tensor:
    return band_matrix(x, 0, -1, -1, xp.zeros((), dtype=x.dtype))


@op("MatrixBandPart", "input: T, num_lower: Tindex=int64, num_upper: Tindex -> band: T")
def band_part(x: Tensor, num_lower: Tensor, num_upper: Tensor) -> Tensor:
    height, width = sizes(matrices(x))[-2:]
    lower, upper = scalar(num_lower), scalar(num_upper)
    x = ensure((lower <= height) & (upper <= width), x, "the band is wider than the matrix")
    offset = positions(width) - positions(height, 1)
    inside = ((-offset <= lower) | (lower < 0)) & ((offset <= upper) | (upper < 0))
    return xp.where(inside, x, xp.zeros((), dtype=x.dtype))
