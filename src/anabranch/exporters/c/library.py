"""Writes the files of a C library, or refuses what could not run without Python."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from anabranch.backends.llvm.options import Options
from anabranch.backends.llvm.standalone import object_file
from anabranch.backends.llvm.targets.target import host, named_target
from anabranch.exporters.c.header import header_text, identifier
from anabranch.ir.graph import Region
from anabranch.ir.primitive import locate
from anabranch.passes.legalise.reports import refuse_foreign_calls
from anabranch.passes.libraries import avoid_libraries
from anabranch.primitives import effects
from anabranch.support.errors import UnsupportedError
from anabranch.support.files import write_whole


def write_library(
    program: Region,
    path: Path,
    inputs: Sequence[str],
    outputs: Sequence[str],
    target: str | None,
    fastmath: bool,
) -> None:
    """The function is named after the file, and the header lies beside it."""
    _expect_self_contained(program)
    name, cpu = identifier(path.stem), host() if target is None else named_target(target)
    compiler = _compiler() if path.suffix.lower() == ".so" else None
    code = object_file(avoid_libraries(program), name, cpu, Options(fastmath))
    write_whole(path, _linked(compiler, code) if compiler else code)
    write_whole(path.with_suffix(".h"), header_text(program, name, inputs, outputs).encode())


def _expect_self_contained(program: Region) -> None:
    refuse_foreign_calls(program)
    for node in program.walk():
        if node.primitive is effects.print_:
            cause = "print, which takes Python. Remove the print, or return its values."
        elif node.primitive.effect and node.primitive is not effects.check:
            cause = f"reach other devices for a {node.primitive.name}. Export one device's part."
        else:
            continue
        raise UnsupportedError(locate(f"a C library cannot {cause}", node.origin))


def _compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if shutil.which(command[0]) is None:
        raise UnsupportedError(
            f"a .so needs a C compiler, and there is no {command[0]}. Set CC, or write a .o."
        )
    return command


def _linked(compiler: list[str], code: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "code.o"), Path(folder, "code.so")
        source.write_bytes(code)
        command = [*compiler, "-shared", "-o", str(library), str(source), "-lm"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise UnsupportedError(
                f"{compiler[0]} could not link the library. Set CC to a compiler for its target, or"
                f" write a .o.\n{done.stderr.strip()}"
            )
        return library.read_bytes()
