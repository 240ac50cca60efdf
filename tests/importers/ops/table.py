"""How the cases of TensorFlow's ops are written down, and how its answers are stored.

An input is data if it is a NumPy array or scalar. Python numbers and lists are settings, such as
shapes: int32 or float32 constants, which the tests also pass at run time where an op allows it.
"""

import hashlib
import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from helpers.effort import EFFORT

ANSWERS = Path(__file__).parent / "answers.npz"
CASES = []

# Compiling is slow, so native code gets only a sample of the cases in a usual run.
THOROUGH = EFFORT > 1


@dataclass
class Setting:
    """A constant of any type."""

    array: np.ndarray


@dataclass
class Fixed:
    """Data whose sizes are known when compiling, as those of weights are."""

    array: np.ndarray


class Several(list):
    """The tensors of an argument that repeats."""


@dataclass
class Case:
    op: str
    arguments: list
    attrs: dict
    fails: bool
    static: bool  # the op needs its settings and sizes when compiling
    xla: bool  # TensorFlow's own CPU kernel lacks this form

    @property
    def inputs(self):
        return [
            x for group in self.arguments for x in (group if type(group) is Several else [group])
        ]

    @property
    def key(self):
        arrays = [array_of(x) for x in self.inputs]
        content = [(x.dtype.name, x.shape, x.tolist()) for x in arrays]
        return f"{self.op}-{hashlib.sha256(repr((content, self.attrs)).encode()).hexdigest()[:8]}"

    def __str__(self):
        shown = [
            x.tolist() if x.size < 7 else f"{x.dtype}{x.shape}" for x in map(array_of, self.inputs)
        ]
        return f"{self.op}({', '.join(map(str, shown))}) {self.attrs}"


def array_of(x):
    return x.array if isinstance(x, Setting | Fixed) else np.asarray(x)


def _input(x):
    if type(x) is Several:
        return Several(map(_input, x))
    if isinstance(x, np.ndarray | np.generic | Setting | Fixed):
        return x
    array = np.array(x)
    kind = array.dtype.kind if array.size else "i"
    return Setting(array.astype({"i": np.int32, "f": np.float32, "b": bool}[kind]))


def case(ops, *inputs, fails=False, static=False, xla=False, **attrs):
    for op in ops.split():
        CASES.append(Case(op, [_input(x) for x in inputs], attrs, fails, static, xla))


def failing(ops, *inputs, **attrs):
    case(ops, *inputs, fails=True, **attrs)


def several(*inputs):
    return Several(inputs)


def data(*shape, low=-2.0, high=2.0, dtype=np.float32, salt=0):
    """Scattered values that depend on no library's random generator."""
    index = np.arange(math.prod(shape), dtype=np.int64) + 101 * salt + 7 * len(shape) + 1
    unit = (index * index * 7919 + index * 104729) % 1021 / 1021
    values = low + (high - low) * unit
    return (
        (values if np.dtype(dtype).kind == "f" else np.floor(values)).astype(dtype).reshape(shape)
    )


def weights_of(op, outputs):
    """The cotangent of each output that TensorFlow differentiates, by its position."""
    used = range(len(outputs))
    if op.startswith(("FusedBatchNorm", "SoftmaxCross", "SparseSoftmaxCross", "CTCLoss")):
        used = [0]
    if op.startswith("BlockLSTM"):
        used = [1, 6]
    return {
        at: data(*outputs[at].shape, low=0.5, dtype=outputs[at].dtype, salt=at + 3)
        for at in used
        if outputs[at].dtype.kind == "f" and outputs[at].size
    }


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


def save_answers(description, arrays):
    """Two entries hold everything, since a zip file spends 200 bytes on each."""
    text = json.dumps(description, sort_keys=True).encode()
    content = b"".join(array.tobytes() for array in arrays)
    np.savez_compressed(
        ANSWERS, description=np.frombuffer(text, np.uint8), content=np.frombuffer(content, np.uint8)
    )


def load_answers():
    """TensorFlow's definition of each op, and each case's attributes, outputs and gradients."""
    with np.load(ANSWERS) as stored:
        description, content = json.loads(stored["description"].tobytes()), stored["content"]

    def array(dtype, shape, offset):
        return np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)

    for answer in description["answers"].values():
        answer["outputs"] = [array(*place) for place in answer["outputs"]]
        answer["gradients"] = {int(at): array(*x) for at, x in answer["gradients"].items()}
    return description["definitions"], description["answers"]


def attribute(stored):
    """An attribute as the file reader gives it."""
    return np.dtype(stored["type"]) if isinstance(stored, dict) else stored
