"""The `anabranch` command.

It exits with 0, with 1 after one message for a refusal, or with 2 for a wrong call.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from anabranch import __version__
from anabranch.cli.arrays import describe, read_feeds, with_missing_feeds, write_npz
from anabranch.cli.interface import Interface
from anabranch.cli.terminal import say, working
from anabranch.dataflow.nodes import Shape
from anabranch.dataflow.session import ENGINES
from anabranch.importers.tensorflow.loading import load
from anabranch.support.errors import Error, ExecutionError
from anabranch.support.files import write_whole

Pairs = Sequence[tuple[str, Any]]

_MADE_UP_LENGTHS = (1, 64, 1024)  # a window or a padding may need the longer ones
_MOST_MADE_UP = 2**20


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(f"Warning: {message}", error=True)
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click ends quietly
            except OSError as error:
                message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            except (Error, TypeError, ValueError, MemoryError) as error:
                message = str(error) or "there is not enough memory"
        say(f"Error: {message}", error=True)
        ctx.exit(1)


def _pairs(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> Pairs:
    for text in texts:
        if "=" not in text[1:]:
            raise click.BadParameter(f"{text!r} is not of the form {param.metavar}")
    return [(name, value) for name, _, value in (text.partition("=") for text in texts)]


def _feeds(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> Pairs:
    """An archive may stand alone, and then has no name."""
    archives = [text for text in texts if text.lower().endswith(".npz") and "=" not in text]
    named = _pairs(ctx, param, [text for text in texts if text not in archives])
    return [*named, *(("", path) for path in archives)]


def _shapes(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> Pairs:
    def shape(text: str) -> Shape:
        sizes = [size.strip() for size in text.split(",")] if text else []
        if not all(size == "?" or (size.isdecimal() and len(size) < 19) for size in sizes):
            raise click.BadParameter(f"{text!r} is not a shape such as 1,?,3 (empty for a scalar)")
        return tuple(None if size == "?" else int(size) for size in sizes)

    return [(name, shape(text)) for name, text in _pairs(ctx, param, texts)]


def _output_option(*suffixes: str, required: bool = True) -> Any:
    def checked(ctx: click.Context, param: click.Parameter, path: str | None) -> str | None:
        if path is not None and Path(path).suffix.lower() not in suffixes:
            raise click.BadParameter(f"{path!r} must end in {' or '.join(suffixes)}")
        return path

    metavar = "|".join(f"FILE{suffix}" for suffix in suffixes)
    return click.option(
        "-o", "--output", metavar=metavar, required=required, callback=checked, help="Write here."
    )


def _selecting(command: Callable[..., None]) -> Callable[..., None]:
    """The model, and the options that choose a part of it."""
    fetch = "An output tensor. Without any, the outputs are inferred."
    signature = "A SavedModel's signature.  [default: serving_default]"
    command = click.option("--signature", metavar="NAME", help=signature)(command)
    command = click.option("--fetch", "fetches", metavar="NAME", multiple=True, help=fetch)(command)
    return click.argument("model")(command)


_feed_option = click.option(
    "--feed",
    "feeds",
    metavar="NAME=FILE.npy|LITERAL",
    multiple=True,
    callback=_feeds,
    help="An input's value: x=x.npy, n=3, 'v=[1.5, 2]', or s=@a.wav for a file's bytes as a"
    " string. FILE.npz feeds several.",
)
_input_option = click.option(
    "--input",
    "inputs",
    metavar="NAME=SHAPE",
    multiple=True,
    callback=_shapes,
    help="An input's shape, such as 'x=?,28,28'. It may cut the graph at any tensor.",
)
_engine_option = click.option(
    "--engine",
    type=click.Choice(ENGINES),
    default="auto",
    show_default=True,
    help="auto compiles if it can, and else warns and interprets.",
)
_timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Give up on a run that takes longer.",
)


def _open(
    model: str, signature: str | None, fetches: Sequence[str], engine: str = "auto"
) -> Interface:
    with working("Reading"):
        return Interface(load(model, engine), signature, fetches)


def _open_to_look(model: str, signature: str | None, fetches: Sequence[str]) -> Interface:
    """Looking at a model needs no weights."""
    from anabranch.importers.tensorflow.importer import load_session

    try:
        return _open(model, signature, fetches)
    except Error as error:
        interface = Interface(load_session(model, "auto", with_weights=False), signature, fetches)
        warnings.warn(f"the weights are left out: {error}", stacklevel=1)
        return interface


def _runner(
    interface: Interface, feeds: Pairs, timeout: float | None, length: int | None = None
) -> Callable[[], Any]:
    interface.expect_outputs()
    values = with_missing_feeds(interface, read_feeds(interface, feeds), length)
    names = [port.tensor.name for port in interface.outputs]
    names += [node.name for node in interface.targets]
    return lambda: interface.session.run(names, values, timeout)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="anabranch")
def main() -> None:
    """Compiles and runs TensorFlow models, loops and branches included, without TensorFlow.

    MODEL is a GraphDef (.pb or .pbtxt), a .meta file beside its checkpoint, or the folder of a
    SavedModel. Start with `anabranch inspect MODEL`.
    """


@main.command()
@_selecting
@_feed_option
@_output_option(".npz", required=False)
@_engine_option
@_timeout_option
def run(feeds: Pairs, output: str | None, timeout: float | None, **selection: Any) -> None:
    """Runs a model once, and prints or saves its outputs."""
    interface = _open(**selection)
    runner = _runner(interface, feeds, timeout)
    with working("Compiling and running"):
        results = dict(zip((port.name for port in interface.outputs), runner(), strict=False))
    if output:
        write_npz(output, results)
    for name, array in results.items():
        say(describe(name, array))
        if not output:
            say(np.array2string(array, separator=", "))


@main.command()
@_selecting
@_input_option
@click.option("--json", "as_json", is_flag=True, help="Print the facts as JSON.")
def inspect(inputs: Pairs, as_json: bool, **selection: Any) -> None:
    """Shows a model's inputs, outputs, loops and branches, and whether it compiles."""
    from anabranch.cli.inspection import as_text, inspect_model

    interface = _open_to_look(**selection)
    with working("Compiling"):
        facts = inspect_model(interface, {interface.input_named(k): v for k, v in inputs})
    say(json.dumps(facts, indent=2) if as_json else as_text(selection["model"], facts))


@main.command()
@_selecting
@_output_option(".svg", ".png", ".html")
@click.option("--full", is_flag=True, help="Draw each op and constant, however many there are.")
def draw(output: str, full: bool, **selection: Any) -> None:
    """Draws a model, with its loops and branches as nested boxes."""
    from anabranch.dataflow.drawing import picture_of_graph, picture_of_subgraph
    from anabranch.drawing.picture import condense
    from anabranch.drawing.rendering import to_html, to_png, to_svg

    interface = _open_to_look(**selection)
    with working("Drawing"):
        if interface.outputs or interface.targets:
            names = [port.name for port in interface.outputs]
            picture = picture_of_subgraph(interface.needed(), selection["model"], names, full)
        else:
            picture = picture_of_graph(interface.table)
        render = {".svg": to_svg, ".png": to_png, ".html": to_html}[Path(output).suffix.lower()]
        content = render(picture if full else condense(picture))
        write_whole(output, content if isinstance(content, bytes) else str(content).encode())
    say(f"Wrote {output}")


@main.command()
@_selecting
@_output_option(".onnx", ".pb", ".pbtxt", ".mlir", ".o", ".so")
@_input_option
@click.option(
    "--target", metavar="CPU", help="The CPU that a C library is for.  [default: this one]"
)
@_feed_option
def convert(output: str, inputs: Pairs, feeds: Pairs, target: str | None, **selection: Any) -> None:
    """Writes a model as ONNX, StableHLO, a GraphDef with structured control flow or a C library."""
    from anabranch.exporters.converting import convert as convert_session

    interface = _open(**selection)
    interface.expect_outputs()
    shapes = {interface.input_named(name).tensor: shape for name, shape in inputs}
    values = read_feeds(interface, feeds)
    fed = [*shapes, *map(interface.table.tensor, values)]
    for port in interface.inputs(fed):
        if port.shape is None and not port.is_optional:
            raise ValueError(
                f"the model does not say the rank of {port.name!r}. Give its shape, as in"
                f" --input '{port.name}=?,3', or --input {port.name}= for a scalar."
            )
    shapes |= {port.tensor: port.shape for port in interface.cuts(fed)}
    fetches = [port.tensor.name for port in interface.outputs]
    with working("Converting"):
        named = {tensor.name: shape for tensor, shape in shapes.items()}
        names = interface.signature_names()
        convert_session(interface.session, output, named, fetches, target, values, names)
    say(f"Wrote {output}, with the outputs {', '.join(names.get(x, x) for x in fetches)}")


@main.command()
@_selecting
@_feed_option
@_engine_option
@_timeout_option
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    default=1.0,
    show_default=True,
    help="How long to go on running it.",
)
def bench(feeds: Pairs, timeout: float | None, seconds: float, **selection: Any) -> None:
    """Times a model's first two runs, which compile it, and the runs after them."""
    from anabranch.cli.timing import benchmark

    interface = _open(**selection)
    unfed = interface.inputs(map(interface.table.tensor, read_feeds(interface, feeds)))
    unknown = max((x.shape.count(None) for x in unfed if x.shape and not x.is_optional), default=0)
    lengths = [
        x for x in _MADE_UP_LENGTHS if x == 1 or (unknown and x ** (unknown - 1) <= _MOST_MADE_UP)
    ]
    for length in lengths:
        try:
            return say(benchmark(_runner(interface, feeds, timeout, length), seconds))
        except ExecutionError as error:
            if length == lengths[-1] or isinstance(error, TimeoutError):
                raise
            say(f"That fails, perhaps for being too short: {error}")
