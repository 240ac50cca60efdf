"""The geometry that convolution and pooling share. Tensors here have their channels last."""

from collections.abc import Sequence
from dataclasses import dataclass

from anabranch import arrays as xp
from anabranch.arrays.arguments import most
from anabranch.importers.tensorflow.ops.common import Size, checked_size, expect
from anabranch.importers.tensorflow.ops.registry import UnknownInputError
from anabranch.primitives import layout
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.scopes import bind
from anabranch.tracing.shapes import same_size
from anabranch.tracing.tensor import Tensor


@dataclass(frozen=True)
class Axis:
    """How a window moves along one spatial axis."""

    size: Size
    width: int
    stride: int
    dilation: int
    before: Size
    after: Size

    @property
    def span(self) -> int:
        return (self.width - 1) * self.dilation + 1

    @property
    def count(self) -> Size:
        """The number of windows."""
        spare = self.before + self.after - self.span + self.stride
        if self.stride == 1 and same_size(spare, 0):
            return self.size
        return checked_size(self.size + spare, "the room for a window") // self.stride


def spatial(values: Sequence[int], data_format: str, name: str, neutral: int = 1) -> list[int]:
    """The spatial entries of an attribute that has one for each axis of the layout."""
    values = list(values)
    expect(len(values) == len(data_format), f"{name} needs {len(data_format)} entries: {values}")
    others = [values.pop(data_format.index("C")), values.pop(0)]
    if others != [neutral] * 2:
        raise UnsupportedError(f"{name} across the batch or the channels are not implemented")
    return values


def geometry(
    shape: Sequence[Size],
    widths: Sequence[int | None],
    data_format: str,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] | None = None,
) -> list[Axis]:
    """The spatial axes of a channels-last `shape`, from attributes in the layout `data_format`."""
    rank = len(data_format)
    expect(len(shape) == rank, f"the input must have {rank} axes, not {len(shape)}")
    steps = spatial(strides, data_format, "strides")
    gaps = spatial(dilations or [1] * rank, data_format, "dilations")
    given = explicit_paddings if padding == "EXPLICIT" else [0] * (2 * rank)
    befores, afters = (spatial(given[i::2], data_format, "explicit_paddings", 0) for i in (0, 1))
    axes = []
    before: Size
    after: Size
    for size, width, step, gap, before, after in zip(
        shape[1:-1], widths, steps, gaps, befores, afters, strict=True
    ):
        if width is None:
            raise UnknownInputError("the size of a window must be known when compiling")
        expect(min(width, step, gap) > 0, "windows, strides and dilations must be positive")
        expect(min(before, after) >= 0, "explicit_paddings must not be negative")
        if padding == "SAME":
            last_step = 1 if step == 1 else (size - 1) % step + 1
            total = most((width - 1) * gap + 1 - last_step, 0)
            before, after = total // 2, total - total // 2
        axes.append(Axis(size, width, step, gap, before, after))
    return axes


def patches(x: Tensor, axes: list[Axis], fill: float = 0) -> Tensor:
    """Every window, as a view of shape (batch, *positions, *window, channels)."""
    x = xp.pad(x, [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)], fill)
    for position, axis in reversed(list(enumerate(axes, start=1))):
        moves = {"width": axis.width, "stride": axis.stride, "dilation": axis.dilation}
        x = bind(layout.windows, x, axis.count, axis=position, **moves)
    return xp.moveaxis(x, tuple(range(2, 2 * len(axes) + 1, 2)), window_axes(axes))


def window_axes(axes: list[Axis]) -> tuple[int, ...]:
    """Where `patches` puts the axes of the window."""
    return tuple(range(len(axes) + 1, 2 * len(axes) + 1))
