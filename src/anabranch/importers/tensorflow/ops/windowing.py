"""Reads the attributes that say how the windows of a convolution or a pooling move."""

from collections.abc import Sequence

from anabranch.arrays.convolution import Window
from anabranch.importers.tensorflow.ops.common import Size, expect
from anabranch.importers.tensorflow.ops.registry import UnknownInputError
from anabranch.support.errors import UnsupportedError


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
) -> list[Window]:
    """The spatial axes of a channels-last `shape`, from attributes in the layout `data_format`."""
    rank = len(data_format)
    expect(len(shape) == rank, f"the input must have {rank} axes, not {len(shape)}")
    steps = spatial(strides, data_format, "strides")
    gaps = spatial(dilations or [1] * rank, data_format, "dilations")
    given = explicit_paddings if padding == "EXPLICIT" else [0] * (2 * rank)
    befores, afters = (spatial(given[i::2], data_format, "explicit_paddings", 0) for i in (0, 1))
    axes = []
    for size, width, step, gap, before, after in zip(
        shape[1:-1], widths, steps, gaps, befores, afters, strict=True
    ):
        if width is None:
            raise UnknownInputError("the size of a window must be known when compiling")
        expect(min(width, step, gap) > 0, "windows, strides and dilations must be positive")
        expect(min(before, after) >= 0, "explicit_paddings must not be negative")
        moves = size, width, step, gap
        axes.append(Window.same(*moves) if padding == "SAME" else Window(*moves, before, after))
    return axes
