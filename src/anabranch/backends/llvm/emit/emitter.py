"""Builds LLVM text directly, which is many times quicker than going through `llvmlite.ir`.

    module = Module(host())
    f = module.function(None, [PTR, I64], name="double_all")
    data, count = f.params
    with f.loop(0, count, 8) as i:
        mask = f.first_lanes(count - i, 8)
        f.store(data, 2 * f.load(data, F32.vector(8), i, mask=mask), i, mask=mask)
    f.finish()
    address = (library := compile_module(module.text(), host())).address("double_all")

Names in the text are numbered, and data is written as escaped bytes, so nothing that a user
wrote can reach it.
"""

from anabranch.backends.llvm.emit.function import BasicBlock, Function, Phi, Variable, WhileLoop
from anabranch.backends.llvm.emit.instructions import Symbol
from anabranch.backends.llvm.emit.module import Module
from anabranch.backends.llvm.emit.types import BOOL, F32, F64, I8, I32, I64, PTR, U64, Type
from anabranch.backends.llvm.emit.values import Index, Operand, Val, as_multiple, known

__all__ = [
    "BOOL", "F32", "F64", "I8", "I32", "I64", "PTR", "U64", "BasicBlock", "Function", "Index",
    "Module", "Operand", "Phi", "Symbol", "Type", "Val", "Variable", "WhileLoop", "as_multiple",
    "known",
]  # fmt: skip
