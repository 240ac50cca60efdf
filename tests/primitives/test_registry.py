"""Every primitive has each rule that something needs of it, or declines it with a reason."""

import importlib
import pkgutil

import numpy as np
import pytest

import anabranch as ab
from anabranch import primitives
from anabranch.backends.llvm.lower import arithmetic, program, regions
from anabranch.backends.reference import interpret
from anabranch.backends.stablehlo.writer import StableHloWriter
from anabranch.exporters.graphdef import rules as graphdef
from anabranch.exporters.graphdef.body import File
from anabranch.exporters.graphdef.elementwise import _ElementwiseWriter
from anabranch.ir import regions as control
from anabranch.ir.graph import Value
from anabranch.ir.primitive import PRIMITIVES, Primitive, declare
from anabranch.ir.types import DTYPES, TensorType
from anabranch.passes.batching.rules import rule_for
from anabranch.passes.legalise.expanding import expand
from anabranch.passes.legalise.formulas import FORMULAS
from anabranch.tracing.scopes import bind
from anabranch.tracing.staging import trace_program
from helpers.passes import names, traced

for module in pkgutil.iter_modules(primitives.__path__):
    importlib.import_module(f"{primitives.__name__}.{module.name}")

CONTROL = {control.case, control.loop, control.map_, control.call}
# What the passes before these two writers leave none of.
LEGALISED = {name for name in PRIMITIVES if name.startswith("list_")} | {"call", "check", "print"}
BEFORE_STABLEHLO = LEGALISED | {"require", "map", "size"}
REPLACED = {"composite", "complex", "real", "imag"}  # by passes before native code


def lacking(has_rule, declinable=""):
    return [
        name
        for name, primitive in PRIMITIVES.items()
        if not has_rule(primitive) and not primitive.declines.get(declinable)
    ]


def is_lowered(primitive):
    return primitive in regions.RULES or primitive.name in REPLACED


def exported_by(rules, removed=()):
    return lambda p: p.elementwise or p.expansion or p.name in rules or p.name in removed


def test_each_declared_primitive_is_defined():
    assert [name for name, each in PRIMITIVES.items() if not hasattr(each, "infer")] == []


def test_native_code_has_every_primitive():
    assert program.rules and lacking(is_lowered) == []
    kernels = arithmetic.OPERATIONS | FORMULAS
    assert lacking(lambda p: not p.elementwise or p.name in kernels) == []


def test_every_primitive_has_a_derivative_or_declines():
    assert lacking(lambda p: p in CONTROL or p.derivative is not None, "derivative") == []


def test_every_primitive_is_batched_or_declines():
    assert lacking(lambda p: p in CONTROL or rule_for(p), "batching") == []


def test_graphdef_has_every_primitive_or_it_declines():
    assert lacking(exported_by(graphdef.RULES), "export") == []


def test_stablehlo_has_every_primitive_or_it_declines():
    assert lacking(exported_by(StableHloWriter.rules, BEFORE_STABLEHLO), "export") == []


def onnx_writer():
    return importlib.import_module("anabranch.exporters.onnx.writer").OnnxWriter(())


@pytest.mark.peers
def test_onnx_has_every_primitive_or_it_declines():
    assert lacking(exported_by(onnx_writer().rules, LEGALISED), "export") == []


def elementwise_uses(primitive):
    """The operands' dtypes and the attributes with which it can be applied."""
    for dtype in DTYPES:
        attrs = {"convert": {"dtype": np.dtype("i4")}, "bitcast": {"dtype": np.dtype("i4")}}
        attrs = (attrs | {"polygamma": {"order": 1}}).get(primitive.name, {})
        for dtypes in [dtype], [dtype] * 2, [np.dtype(bool), dtype, dtype]:
            try:
                primitive.infer(*(Value(TensorType(each, ())) for each in dtypes), **attrs)
                operands = [np.ones((), each) for each in dtypes]
                with np.errstate(all="ignore"):
                    primitive.evaluate(*operands, **attrs)
            except TypeError:
                continue
            yield operands, attrs
            break


@pytest.mark.parametrize(
    "make_writer",
    [
        StableHloWriter,
        lambda: _ElementwiseWriter(File({}, reserved=[]).graph),
        pytest.param(onnx_writer, marks=pytest.mark.peers),
    ],
)
def test_each_elementwise_primitive_is_written_for_each_of_its_dtypes(make_writer):
    for primitive in PRIMITIVES.values():
        if primitive.elementwise and "export" not in primitive.declines:
            uses = list(elementwise_uses(primitive))
            assert uses, primitive
            for operands, attrs in uses:
                writer = make_writer()
                writer.apply(primitive.name, *map(writer.constant, operands), **attrs)


def test_a_primitive_without_rules_is_found_and_its_reason_is_shown(monkeypatch):
    monkeypatch.setitem(PRIMITIVES, "opaque", object.__new__(Primitive))
    assert not hasattr(declare("opaque"), "infer")
    opaque = Primitive("opaque", lambda x: x.type, np.negative)
    assert lacking(is_lowered) == ["opaque"]
    assert lacking(exported_by(graphdef.RULES), "export") == ["opaque"]

    opaque.declines = {"export": "it is secret"}
    assert lacking(exported_by(graphdef.RULES), "export") == []
    region = trace_program(lambda x: [bind(opaque, *x)], [TensorType(DTYPES[-1], ())]).region
    with pytest.raises(ab.UnsupportedError, match="cannot express opaque, as it is secret"):
        (writer := StableHloWriter()).region(region, [writer.constant(1.0)])


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_expansion_of_windows_gives_numpys(axis):
    x = np.arange(336.0).reshape(6, 7, 8)
    region = expand(traced(lambda x: ab.arrays.windows(x, axis, 2, 2, 3), x))
    every = np.moveaxis(np.lib.stride_tricks.sliding_window_view(x, 4, axis), -1, axis + 1)
    assert "windows" not in names(region)
    expected = every[(slice(None),) * axis + (slice(None, None, 2), slice(None, None, 3))]
    np.testing.assert_array_equal(interpret(region, [x])[0], expected)
