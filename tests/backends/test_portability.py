from dataclasses import replace

import pytest

import anabranch as ab
from anabranch.backends.llvm import links, runtime
from anabranch.backends.llvm.emit.emitter import F32, F64, I64, PTR, Module
from anabranch.backends.llvm.kernels.math import MATH
from anabranch.backends.llvm.kernels.matmul import Matrix, emit_matmul
from anabranch.backends.llvm.runtime import pool
from anabranch.backends.llvm.runtime.layout import ROUTINES
from anabranch.backends.llvm.targets import cache
from anabranch.backends.llvm.targets.jit import assembly
from anabranch.backends.llvm.targets.target import named_target


@pytest.mark.parametrize(("cpu", "fused"), [("aarch64", "fmla"), ("avx512", "vfmadd")])
def test_the_kernels_compile_for_other_machines(cpu, fused):
    target = named_target(cpu)
    module = Module(target)
    f = module.function(None, [PTR, PTR, PTR, I64], name="main")
    out, a, b, size = f.params
    for element in (F32, F64):
        x = f.load(a, element.vector(target.lanes(element)))
        for name in ("exp", "log1p", "tan", "erf", "asin", "lgamma"):
            x = MATH[name](x)
        f.store(out, MATH["pow"](x, x))
    for n in (1, 10, size):
        matrices = Matrix(out, n), Matrix(a, size), Matrix(b, 1, size)
        emit_matmul(f, out, *matrices, size, n, size, "float32")
    f.finish()
    assert fused in assembly(module.text(), True, target)
    assert "parallel_for:" in assembly(pool.runtime_module(target).text(), True, target)


@pytest.mark.parametrize(
    ("triple", "wanted", "absent"),
    [
        ("x86_64-unknown-linux-gnu", {"clock_gettime", "madvise", "usleep"}, {"Sleep"}),
        ("arm64-apple-darwin24.0.0", {"clock_gettime", "sched_yield"}, {"madvise", "Sleep"}),
        (
            "x86_64-pc-windows-msvc",
            {"GetTickCount64", "Sleep", "SwitchToThread", "_hypotf"},
            {"clock_gettime", "hypotf", "madvise", "sched_yield", "timespec_get", "usleep"},
        ),
    ],
)
def test_the_runtime_calls_only_what_each_system_has(triple, wanted, absent):
    target = replace(named_target("aarch64" if "arm" in triple else "avx2"), triple=triple)
    module = Module(target)
    for routine in ROUTINES:
        routine.define(module)
    for name, (returns, params) in links.OPERATIONS.items():
        f = module.function(returns, [PTR, PTR, *params], name=name)
        getattr(links.threads, name)(f, *f.params)
        f.finish()
    module.helper("hypot", F32, [F32, F32], lambda f, x, y: MATH["hypot"](x, y))
    assert wanted <= set(module.imports()) and absent.isdisjoint(module.imports())
    assert "anabranch_enter:" in assembly(module.text(), False, target)


def test_a_cpu_that_cannot_run_here_is_refused_and_does_not_crash(monkeypatch):
    monkeypatch.setenv("ANABRANCH_CPU", "aarch64" if named_target("").is_x86 else "avx2")
    with pytest.raises(ValueError, match=r"cannot run such code.*ab\.export"):
        ab.function(lambda x: x + 1)(1.0)
    monkeypatch.setenv("ANABRANCH_CPU", "z80")
    with pytest.raises(ValueError, match="no target CPU is called 'z80'"):
        ab.function(lambda x: x + 1)(1.0)


def test_another_build_of_python_does_not_read_this_ones_runtime(tmp_path, monkeypatch):
    monkeypatch.setenv("ANABRANCH_CACHE_DIR", str(tmp_path))
    for suffix in ".cpython-314.so", ".cpython-314t.so", ".cpython-314.so":
        monkeypatch.setattr(cache, "EXTENSION_SUFFIXES", [suffix])
        runtime._text.__wrapped__()
    assert len(list(tmp_path.rglob("*.code"))) == 2
