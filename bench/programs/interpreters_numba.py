"""The Numba twins of `interpreters.py`."""

import numpy as np

from programs.common_numba import njit, u64
from programs.interpreters import (
    ADD,
    ADDI,
    AND,
    DUP,
    FADD,
    FDIV,
    FMUL,
    FNEG,
    FSUB,
    JNZ,
    JPOS,
    JZ,
    LI,
    LOAD,
    LT,
    MIN,
    MOV,
    MUL,
    OR,
    PUSH,
    REM,
    SHL,
    SHR,
    STORE,
    SUB,
    SWAP,
    XOR,
)


@njit
def vm(code, registers):
    regs, pc = registers.copy(), np.uint64(0)  # unsigned indices skip the wraparound check
    while pc < len(code):
        op, dest, imm = code[pc, 0], np.uint64(code[pc, 1]), code[pc, 3]
        x, y = regs[np.uint64(code[pc, 2])], regs[imm & 15]
        pc += np.uint64(1)
        if op == LI:
            regs[dest] = imm
        elif op == MOV:
            regs[dest] = x
        elif op == ADD:
            regs[dest] = x + y
        elif op == SUB:
            regs[dest] = x - y
        elif op == MUL:
            regs[dest] = x * y
        elif op == REM:
            regs[dest] = x % y
        elif op == AND:
            regs[dest] = x & y
        elif op == OR:
            regs[dest] = x | y
        elif op == XOR:
            regs[dest] = x ^ y
        elif op == MIN:
            regs[dest] = min(x, y)
        elif op == LT:
            regs[dest] = x < y
        elif op == ADDI:
            regs[dest] = x + imm
        elif op == SHL:
            regs[dest] = x << imm
        elif op == SHR:
            regs[dest] = x >> imm
        elif op == JZ:
            pc = np.uint64(imm) if x == 0 else pc
        elif op == JNZ:
            pc = np.uint64(imm) if x != 0 else pc
    return (regs,)


@njit
def stack_machine(code, start):
    variables, stack, one, two = start.copy(), np.zeros(64), u64(1), u64(2)
    pc = top = u64(0)
    while pc < len(code):
        op, argument = code[pc, 0], code[pc, 1]
        pc += one
        if op == PUSH:
            stack[top], top = argument, top + one
        elif op == LOAD:
            stack[top], top = variables[u64(argument)], top + one
        elif op == STORE:
            variables[u64(argument)], top = stack[top - one], top - one
        elif op == FADD:
            stack[top - two], top = stack[top - two] + stack[top - one], top - one
        elif op == FSUB:
            stack[top - two], top = stack[top - two] - stack[top - one], top - one
        elif op == FMUL:
            stack[top - two], top = stack[top - two] * stack[top - one], top - one
        elif op == FDIV:
            stack[top - two], top = stack[top - two] / stack[top - one], top - one
        elif op == DUP:
            stack[top], top = stack[top - one], top + one
        elif op == SWAP:
            stack[top - two], stack[top - one] = stack[top - one], stack[top - two]
        elif op == FNEG:
            stack[top - one] = -stack[top - one]
        elif op == JPOS:
            top -= one
            pc = u64(argument) if stack[top] > 0 else pc
    return (variables,)
