import pytest

from anabranch.backends.llvm.emit.emitter import F32, F64, I64, PTR, Module
from anabranch.backends.llvm.kernels.math import MATH
from anabranch.backends.llvm.kernels.matmul import Matrix, emit_matmul
from anabranch.backends.llvm.runtime import pool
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
