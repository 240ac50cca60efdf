import pytest

import anabranch as ab
from anabranch.backends import reference
from anabranch.ir.primitive import PRIMITIVES
from anabranch.ir.types import DTYPES
from anabranch.ops.primitives import communication
from fuzz import comparing
from fuzz.programs import Generator
from fuzz.syntax import all_statements
from support.effort import EFFORT

PROGRAMS = 300
# These need several devices. tests/devices/ places the same programs' ops on devices at random.
BETWEEN_DEVICES = {communication.collective, communication.send, communication.receive}


@pytest.mark.parametrize("first", range(0, PROGRAMS * EFFORT, 25))
def test_the_engines_agree_on_random_programs(first):
    for seed in range(first, first + 25):
        comparing.check(Generator(seed))


def test_those_programs_use_every_primitive_and_dtype():
    unseen = {*PRIMITIVES.values(), *DTYPES} - BETWEEN_DEVICES
    for seed in range(PROGRAMS):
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
