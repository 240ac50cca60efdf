"""`export`: a computation as a file that other runtimes read."""

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path

from anabranch.api.computation import Computation
from anabranch.support.errors import UnsupportedError
from anabranch.support.files import write_whole

_SUFFIXES = (".onnx", ".mlir", ".pb", ".pbtxt", ".o", ".so")
_C_SUFFIXES = _SUFFIXES[-2:]


def export(
    computation: Computation, path: str | os.PathLike[str], target: str | None = None
) -> None:
    """Writes ONNX (`.onnx`), StableHLO (`.mlir`), a GraphDef (`.pb`, `.pbtxt`) or a C library.

    A library (`.o`, `.so`) gets a header beside it, and is for this CPU or the one named `target`.

    Inputs are named after the parameters, and outputs `output_0`, `output_1` and so on. A variable
    that is only read becomes a constant. What the format cannot express raises UnsupportedError,
    and a check or a print that it cannot carry gives a warning.
    """
    if not isinstance(computation, Computation):
        raise TypeError(
            f"ab.export needs a Computation, found {type(computation).__name__}. Get one from"
            " ab.function(f).trace(*example_arguments)."
        )
    write_computation(computation, path, target=target)


def format_suffix(path: str | os.PathLike[str]) -> str:
    """The suffix of `path`, if it names a format that can be written here."""
    suffix = Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        raise ValueError(
            f"cannot tell the format of {os.fspath(path)!r}: its name must end in"
            f" {', '.join(_SUFFIXES[:-1])} or {_SUFFIXES[-1]}"
        )
    if suffix == ".onnx" and importlib.util.find_spec("onnx") is None:
        raise UnsupportedError('writing ONNX needs the onnx package: pip install "anabranch[onnx]"')
    return suffix


def write_computation(
    computation: Computation,
    path: str | os.PathLike[str],
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    target: str | None = None,
) -> None:
    """`inputs` and `outputs` replace the usual names."""
    suffix = format_suffix(path)
    if target is not None and suffix not in _C_SUFFIXES:
        raise ValueError(f"only a .o or a .so has a target, and a {suffix} runs on any CPU")
    if suffix in _C_SUFFIXES:
        from anabranch.exporters.c.library import write_library

        program, _, inputs, outputs = computation._for_export(inputs, outputs)
        write_library(program, Path(path), inputs, outputs, target, computation._fastmath)
    elif suffix == ".onnx":
        from anabranch.exporters.onnx.model import onnx_bytes, warn_of_effects

        content = onnx_bytes(*computation._for_export(inputs, outputs))
        warn_of_effects(computation._program.region)
        write_whole(path, content)
    elif suffix == ".mlir":
        from anabranch.backends.stablehlo.lowering import stablehlo_text

        text = stablehlo_text(*computation._for_xla()._for_export(inputs, outputs))
        write_whole(path, text.encode())
    else:
        from anabranch.exporters.graphdef.export import write_graphdef

        write_graphdef(computation, path, inputs, outputs)
