"""Messages, progress and tables."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from anabranch.drawing.picture import printable


def say(text: str, *, error: bool = False) -> None:
    """Prints text that may hold names from a file, which must not drive the terminal."""
    click.echo("\n".join(map(printable, text.split("\n"))), err=error)


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> str:
    """Aligned columns. Nothing is cut or wrapped, so that a name can be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in rows)
    return "\n".join(indent + line.rstrip() for line in lines)


@contextmanager
def working(activity: str) -> Iterator[None]:
    """On a terminal, shows what is going on and for how long it has."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner

    start, spinner = time.monotonic(), Spinner("dots")

    def status() -> Spinner:
        spinner.update(text=f"{activity} ({time.monotonic() - start:.0f} s)")
        return spinner

    console = Console(stderr=True)
    with Live(
        get_renderable=status, console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ):
        yield
