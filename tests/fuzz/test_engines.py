import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import anabranch as ab
from anabranch.backends import reference
from anabranch.backends.llvm.emit.emitter import Module
from anabranch.backends.llvm.lower.program import lower_program
from anabranch.backends.llvm.options import Options
from anabranch.backends.llvm.passes import prepare
from anabranch.backends.llvm.runtime.layout import ROUTINES
from anabranch.backends.llvm.targets.jit import assembly
from anabranch.backends.llvm.targets.target import named_target
from anabranch.ir.primitive import PRIMITIVES
from anabranch.ir.types import DTYPES
from anabranch.primitives import communication
from fuzz import comparing
from fuzz.programs import Generator
from fuzz.syntax import all_statements
from helpers.effort import EFFORT
from helpers.llvm import runnable_cpus

SEEDS = range(75, 75 + 125 * EFFORT)
# These need several devices. tests/devices/ places the same programs' ops on devices at random.
BETWEEN_DEVICES = {communication.collective, communication.send, communication.receive}
# These have tests of their own, against Python.
ELSEWHERE = ["callback", "add_fits", "subtract_fits", "multiply_fits", "true_divide"]
ELSEWHERE += ["composite", "external", "external_effect", "special", "complex", "real", "imag"]
ELSEWHERE += ["partition", "subroutine"]


@pytest.mark.parametrize("first", SEEDS[::25])
def test_the_engines_agree_on_random_programs(first):
    for seed in range(first, first + 25):
        comparing.check(Generator(seed))


@pytest.mark.parametrize("cpu", runnable_cpus()[1:])
def test_they_agree_on_lesser_processors(cpu):
    count = str(10 * EFFORT)
    command = [sys.executable, Path(__file__).with_name("engines.py"), "--first", "1000"]
    settings = {"ANABRANCH_CPU": cpu, "PYTHONPATH": str(Path(ab.__file__).parents[1])}
    done = subprocess.run(
        [*command, "--count", count], env=os.environ | settings, capture_output=True, text=True
    )
    assert done.stdout.startswith(f"{count} programs agree, 0 fail"), done.stdout + done.stderr


@pytest.mark.parametrize(("cpu", "register"), [("aarch64", "x30"), ("avx512", "zmm")])
def test_random_programs_and_the_runtime_compile_for_other_machines(cpu, register):
    target = replace(named_target(cpu), threads=2)
    modules = [Module(target)]
    for routine in ROUTINES:
        routine.define(modules[0])
    for generator in map(Generator, range(2000, 2000 + 10 * EFFORT)):
        traced = ab.function(generator.program(), input_signature=generator.specs()).trace()
        modules.append(lower_program(prepare(traced._region, target), target, Options()).module)
    assert register in "".join(assembly(module.text(), True, target) for module in modules)


def test_those_programs_use_every_primitive_and_dtype():
    unseen = {*PRIMITIVES.values(), *DTYPES} - BETWEEN_DEVICES - set(map(PRIMITIVES.get, ELSEWHERE))
    for seed in reversed(SEEDS[:125]):
        generator = Generator(seed)
        traced = ab.function(generator.program(), input_signature=generator.specs()).trace()
        for node in traced._program.region.walk():
            unseen -= {node.primitive, *(getattr(x.type, "dtype", None) for x in node.outputs)}
        if not unseen:
            break
    assert not unseen


def test_a_wrong_kernel_is_found_and_shrunk_to_the_same_fault(monkeypatch):
    def broken(program, arguments):
        with monkeypatch.context() as patch:
            patch.setattr(PRIMITIVES["tanh"], "evaluate", lambda x: x / 2)
            return reference.interpret(program, arguments)

    monkeypatch.setattr(comparing, "interpret", broken)
    small = (g for g in map(Generator, range(200)) if "tanh" in g.source() and g.count < 45)
    generator, fault = next((g, found) for g in small if (found := comparing.mismatch(g)))

    assert fault.what.startswith("native: the values")
    assert comparing.shrink(generator, fault).what == fault.what
    assert "tanh" in generator.source()
    assert any(statement.removed for statement in all_statements(generator.block))
