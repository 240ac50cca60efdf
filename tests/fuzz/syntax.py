"""The values and statements of a random program, and its text."""

from dataclasses import dataclass, field, replace

import numpy as np

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float32", "float64"]


@dataclass(frozen=True)
class Kind:
    dtype: str
    shape: tuple
    smooth: bool = False

    def reshaped(self, shape):
        return replace(self, shape=tuple(shape))


@dataclass
class Statement:
    """`names = text`, after the local functions `blocks`."""

    names: list
    kinds: list
    text: str
    blocks: list = field(default_factory=list)
    removed: bool = False


@dataclass
class Block:
    header: str
    statements: list
    result: str


def literal(kind):
    return f"ab.ones({kind.shape}, dtype=ab.{kind.dtype})"


def render(block, indent=""):
    lines = [f"{indent}def {block.header}:"]
    for statement in block.statements:
        text = statement.text
        if statement.removed:
            text = ", ".join(map(literal, statement.kinds)) + "," * text.endswith(",")
        else:
            lines += [line for inner in statement.blocks for line in render(inner, indent + "    ")]
        if statement.text.endswith(","):
            text = text if statement.removed else text[:-1]
            lines.append(f"{indent}    {', '.join(statement.names)}, = {text}")
        else:
            lines.append(f"{indent}    {statement.names[0]} = {text}")
    return [*lines, f"{indent}    return {block.result}"]


def all_statements(block):
    for statement in block.statements:
        yield statement
        for inner in statement.blocks:
            yield from all_statements(inner)


def random_array(rng, kind):
    if kind.smooth:
        return rng.uniform(-1, 1, kind.shape).astype(kind.dtype)
    if kind.dtype == "bool":
        return np.asarray(rng.random(kind.shape) < 0.5)
    if kind.dtype in FLOATS:
        usual, extremes = rng.integers(-20, 20, kind.shape) / 4, [np.nan, np.inf, -np.inf, 1e30]
    else:
        limits = np.iinfo(kind.dtype)
        usual, extremes = rng.integers(-9, 10, kind.shape), [limits.min, limits.max]
    rare = rng.choice(np.array(extremes, kind.dtype), kind.shape)
    return np.where(rng.random(kind.shape) < 0.05, rare, np.asarray(usual).astype(kind.dtype))
