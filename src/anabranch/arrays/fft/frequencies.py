"""The frequencies of a transform's terms, and moving the zero among them to the middle."""

from typing import Any

from anabranch.arrays.arguments import Axes, as_sequence, demand, one_axis
from anabranch.arrays.creation import positions
from anabranch.arrays.dtypes import astype
from anabranch.arrays.logic import where
from anabranch.arrays.manipulation import roll
from anabranch.ir.types import FLOAT64, is_integer
from anabranch.tracing.recording import recordable
from anabranch.tracing.shapes import SizeLike, as_size, sizes
from anabranch.tracing.tensor import Tensor, check_device, to_tensor


def _length(n: Any) -> SizeLike:
    if not is_integer(to_tensor(n).dtype):
        raise ValueError(f"n must be an integer, found {to_tensor(n).dtype}")
    return demand(as_size(n) != 0, as_size(n), "n cannot be 0", error=ZeroDivisionError)


def _in_cycles(steps: Tensor, n: SizeLike, d: Any, dtype: Any) -> Tensor:
    found = astype(steps, FLOAT64) * (1.0 / (n * to_tensor(d)))
    return found if dtype is None else astype(found, dtype)


@recordable
def fftfreq(n: Any, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each term of `fft`, for n samples that are `d` apart."""
    check_device(device)
    n = _length(n)
    return _in_cycles(positions(n) - where(2 * positions(n) < n, 0, n), n, d, dtype)


@recordable
def rfftfreq(n: Any, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Tensor:
    """The frequency of each term of `rfft`, for n samples that are `d` apart."""
    check_device(device)
    n = _length(n)
    return _in_cycles(positions(n // 2 + 1), n, d, dtype)


def _shifted(x: Any, axes: Axes, sign: int) -> Tensor:
    x = to_tensor(x)
    for axis in range(x.ndim) if axes is None else as_sequence(axes):
        x = roll(x, sign * (sizes(x)[one_axis(axis, x.ndim)] // 2), axis=axis)
    return x


@recordable
def fftshift(x: Any, /, axes: Axes = None) -> Tensor:
    """Moves the term of frequency zero to the middle."""
    return _shifted(x, axes, 1)


@recordable
def ifftshift(x: Any, /, axes: Axes = None) -> Tensor:
    """Undoes `fftshift`."""
    return _shifted(x, axes, -1)
