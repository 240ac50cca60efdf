"""Bytecode interpreters."""

import numpy as np

from harness.workloads import workload
from programs.common import get, integer, put, scaled

LI, MOV, ADD, SUB, MUL, REM, AND, OR, XOR, MIN, LT, ADDI, SHL, SHR, JZ, JNZ = range(16)


# (opcode, destination, register, register or immediate). Folds the GCDs of r0 random pairs.
# fmt: off
BYTECODE = [
    (LI, 2, 0, 1103515245), (LI, 3, 0, 2**31 - 1),
    (MUL, 1, 1, 2), (ADDI, 1, 1, 12345), (AND, 1, 1, 3),                               # 2: draw
    (SHR, 4, 1, 20), (SHR, 5, 1, 8), (LI, 6, 0, 1023), (AND, 5, 5, 6), (JZ, 0, 5, 14),
    (REM, 6, 4, 5), (MOV, 4, 5, 0), (MOV, 5, 6, 0), (JNZ, 0, 5, 10),                   # 10: Euclid
    (ADD, 7, 7, 4), (SHL, 6, 4, 3), (XOR, 8, 8, 6), (OR, 9, 9, 4),                     # 14: fold
    (LT, 6, 8, 7), (SUB, 10, 10, 6), (MIN, 11, 7, 8), (ADDI, 0, 0, -1), (JNZ, 0, 0, 2),
]
# fmt: on


def vm_inputs(rng, size):
    return np.array(BYTECODE, np.int64), np.array([scaled(10_000, size), 1] + [0] * 14, np.int64)


@workload(vm_inputs)
def vm(b, code, registers):
    """A bytecode interpreter with 16 opcodes and 16 registers."""
    xp = b.np

    def step(pc, regs):
        instruction = get(b, code, pc)
        op, dest, src, imm = (instruction[i] for i in range(4))
        x, y = get(b, regs, src), get(b, regs, imm & 15)

        def write(value):
            return pc + 1, put(b, regs, dest, value)

        def jump(taken):
            return xp.where(taken, imm, pc + 1), regs

        handlers = [
            lambda: write(imm),
            lambda: write(x),
            lambda: write(x + y),
            lambda: write(x - y),
            lambda: write(x * y),
            lambda: write(x % y),
            lambda: write(x & y),
            lambda: write(x | y),
            lambda: write(x ^ y),
            lambda: write(xp.minimum(x, y)),
            lambda: write(xp.astype(x < y, xp.int64)),
            lambda: write(x + imm),
            lambda: write(xp.bitwise_left_shift(x, imm)),
            lambda: write(xp.bitwise_right_shift(x, imm)),
            lambda: jump(x == 0),
            lambda: jump(x != 0),
        ]
        return b.switch_case(op, handlers)

    return (b.while_loop(lambda pc, _: pc < code.shape[0], step, (integer(b, 0), registers))[1],)


PUSH, LOAD, STORE, FADD, FSUB, FMUL, FDIV, DUP, SWAP, FNEG, JPOS = range(11)


# Leibniz's series. The variables are the terms left, the sum, the sign and the denominator.
# fmt: off
STACK_CODE = [
    (LOAD, 3), (LOAD, 2), (SWAP, 0), (FDIV, 0), (PUSH, 4), (FMUL, 0),
    (LOAD, 1), (FADD, 0), (STORE, 1),
    (LOAD, 2), (FNEG, 0), (STORE, 2), (LOAD, 3), (PUSH, 2), (FADD, 0), (STORE, 3),
    (LOAD, 0), (PUSH, 1), (FSUB, 0), (DUP, 0), (STORE, 0), (JPOS, 0),
]
# fmt: on


def stack_inputs(rng, size):
    return np.array(STACK_CODE, np.int32), np.array([scaled(50_000, size), 0.0, 1.0, 1.0])


@workload(stack_inputs)
def stack_machine(b, code, variables):
    """A stack machine with 32-bit code, a stack of floats and separate variables."""
    xp = b.np

    def step(pc, top, stack, variables):
        op, argument = get(b, code, pc)[0], xp.astype(get(b, code, pc)[1], xp.int64)

        def peek(depth):
            return get(b, stack, top - depth)

        def replace(popped, *values):
            new = stack
            for k, value in enumerate(values):
                new = put(b, new, top - popped + k, value)
            return pc + 1, top - popped + len(values), new, variables

        handlers = [
            lambda: replace(0, xp.astype(argument, xp.float64)),
            lambda: replace(0, get(b, variables, argument)),
            lambda: (pc + 1, top - 1, stack, put(b, variables, argument, peek(1))),
            lambda: replace(2, peek(2) + peek(1)),
            lambda: replace(2, peek(2) - peek(1)),
            lambda: replace(2, peek(2) * peek(1)),
            lambda: replace(2, peek(2) / peek(1)),
            lambda: replace(0, peek(1)),
            lambda: replace(2, peek(1), peek(2)),
            lambda: replace(1, -peek(1)),
            lambda: (xp.where(peek(1) > 0, argument, pc + 1), top - 1, stack, variables),
        ]
        return b.switch_case(op, handlers)

    init = integer(b, 0), integer(b, 0), xp.zeros((64,), dtype=xp.float64), variables
    return (b.while_loop(lambda pc, *_: pc < code.shape[0], step, init)[3],)
