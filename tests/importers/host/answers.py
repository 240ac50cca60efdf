"""How the small graphs on strings are stored, with their feeds and TensorFlow's answers."""

import base64
import json
import lzma
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

PATH = Path(__file__).parent / "answers.json.xz"


@dataclass
class Case:
    name: str
    graph: bytes  # a GraphDef, all of whose names start with the case's
    feeds: dict
    answers: dict  # by tensor name; each is None if the run fails

    @property
    def fails(self):
        return any(answer is None for answer in self.answers.values())


def _plain(x):
    if isinstance(x, bytes):
        return {"bytes": base64.b64encode(x).decode()}
    if isinstance(x, complex):
        return {"complex": [x.real, x.imag]}
    if isinstance(x, Case):
        return {"case": vars(x)}
    return {"dtype": x.dtype.name, "shape": x.shape, "items": x.ravel().tolist()}


def _rebuilt(x):
    if "complex" in x:
        return complex(*x["complex"])
    if "items" in x:
        return np.array(x["items"], x["dtype"]).reshape(x["shape"])
    return base64.b64decode(x["bytes"]) if "bytes" in x else Case(**x["case"]) if "case" in x else x


def save(cases):
    PATH.write_bytes(lzma.compress(json.dumps(cases, default=_plain).encode()))


@cache
def load():
    return json.loads(lzma.decompress(PATH.read_bytes()), object_hook=_rebuilt)
