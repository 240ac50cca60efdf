"""`export`: a computation as a file that other runtimes read."""

import importlib.util
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anabranch.api.computation import Computation, TensorSpec
from anabranch.api.function import function
from anabranch.ir.graph import Region
from anabranch.passes.dead_code import remove_dead_code
from anabranch.support.errors import UnsupportedError
from anabranch.support.files import write_whole
from anabranch.tracing.cells import Counter
from anabranch.tracing.replay import replay
from anabranch.tracing.scopes import wrap
from anabranch.tracing.staging import Program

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
    if suffix not in (".pb", ".pbtxt") and _writes_only_counters(computation._program):
        inputs = inputs or computation._input_names
        computation = _with_counters_stopped(computation)
    if suffix in _C_SUFFIXES:
        from anabranch.exporters.c.library import write_library

        program, _, inputs, outputs = computation._for_export(inputs, outputs)
        write_library(program, Path(path), inputs, outputs, target, computation._runner.fastmath)
    elif suffix == ".onnx":
        from anabranch.exporters.onnx.layers import has_layers, with_layers
        from anabranch.exporters.onnx.model import onnx_bytes, warn_of_effects

        region, name, inputs, outputs = computation._for_export(inputs, outputs)
        if has_layers(computation._program):
            region = with_layers(computation._program)
        content = onnx_bytes(region, name, inputs, outputs)
        warn_of_effects(computation._program.region)
        write_whole(path, content)
    elif suffix == ".mlir":
        from anabranch.backends.stablehlo.lowering import stablehlo_text

        text = stablehlo_text(*computation._for_xla()._for_export(inputs, outputs))
        write_whole(path, text.encode())
    else:
        from anabranch.exporters.graphdef.export import write_graphdef

        write_graphdef(computation, path, inputs, outputs)


def _writes_only_counters(program: Program) -> bool:
    return bool(program.writes) and all(isinstance(cell, Counter) for cell in program.writes)


def _with_counters_stopped(computation: Computation) -> Computation:
    program, region = computation._program, computation._program.region
    count, results = len(region.params) - len(program.reads), region.results[: -len(program.writes)]
    pure = remove_dead_code(Region(region.params, region.nodes, results))
    used = {*results, *(value for node in pure.nodes for value in node.reads())}
    pairs = zip(program.reads, region.params[count:], strict=True)
    if names := [
        x.name for x, param in pairs if isinstance(x, Counter) and x.draws and param in used
    ]:
        warnings.warn(
            f"this format keeps no state, so every run draws the same random numbers at"
            f" {', '.join(names)}",
            stacklevel=4,
        )

    def stopped(*arguments: Any) -> list[Any]:
        values = [cell.content for cell in program.reads]
        return [wrap(result) for result in replay(pure, [*arguments, *values])]

    stopped.__name__ = computation.name
    types = [param.tensor_type for param in region.params[:count]]
    return function(stopped).trace(*(TensorSpec(x.known_shape, x.dtype) for x in types))
