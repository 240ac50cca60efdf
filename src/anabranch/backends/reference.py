"""The reference engine: it interprets the IR with each primitive's NumPy kernel.

It defines what a program means, and native code is tested against it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.ir import regions
from anabranch.ir.graph import Node, Region, Value
from anabranch.ir.primitive import RAGGED_STACK, Failure, Fault, has_unknown_sizes
from anabranch.ir.types import TensorType
from anabranch.primitives import foreign
from anabranch.primitives.subroutines import subroutine
from anabranch.support.deadline import check_deadline
from anabranch.support.limits import deep_recursion
from anabranch.tracing.tensor import constant_value

RunRegion = Callable[[Region, Sequence[Any]], list[Any]]

_BAD_SHAPES = Fault("{}", ValueError)
_BLOCK_TRIPS = 64


def interpret(program: Region, arguments: Sequence[Any]) -> list[Any]:
    """Runs a closed region on NumPy arrays. The results may be views of the arguments."""
    interpreter = _Interpreter()
    with deep_recursion(), np.errstate(all="ignore"):
        return interpreter.region(program, arguments)


class _Interpreter:
    def __init__(self) -> None:
        self.values: dict[Value, Any] = {}
        self.unchecked: dict[Node, bool] = {}
        self.errstate = np.geterr()  # the caller's, which a callback runs under
        self.loans: list[Any] = []  # what callbacks have lent to this run

    def read(self, values: Sequence[Value]) -> list[Any]:
        return [self.values[v] if v.constant is None else v.constant for v in values]

    def define(self, values: Sequence[Value], contents: Sequence[Any]) -> None:
        for value, content in zip(values, contents, strict=True):
            is_tensor = isinstance(value.type, TensorType)
            self.values[value] = np.asarray(content) if is_tensor else content

    def region(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        self.define(region.params, arguments)
        for node in region.nodes:
            check_deadline()
            try:
                self.define(node.outputs, self.node(node, self.read(node.inputs)))
            except Failure as failure:
                raise failure.at(node.origin) from None
        return self.read(region.results)

    def node(self, node: Node, inputs: list[Any]) -> list[Any]:
        if node.regions:
            return run_control_flow(node, inputs, self.region)
        if node.primitive is subroutine:
            return self.region(node.attrs["target"].body, inputs)
        if node not in self.unchecked:
            self.unchecked[node] = has_unknown_sizes(node)
        if self.unchecked[node]:
            _check_shapes(node, inputs)
        if node.primitive is foreign.callback:
            with np.errstate(**self.errstate):
                result = node.primitive.evaluate(*inputs, **node.attrs, keep=self.loans.append)
        else:
            result = node.primitive.evaluate(*inputs, **node.attrs)
        return list(result) if node.primitive.multiple_results else [result] * len(node.outputs)


def run_control_flow(node: Node, inputs: list[Any], run: RunRegion) -> list[Any]:
    """The outputs of a node with regions. `run(region, arguments)` gives the results of one."""
    if node.primitive is regions.case:
        index = int(inputs[0])
        return run(node.regions[index if 0 <= index < len(node.regions) else -1], [])
    if node.primitive is regions.call:
        return run(node.regions[0], inputs)
    return _run_loop(node, int(inputs[0]), inputs[1:], run)


def _run_loop(node: Node, count: int, carried: list[Any], run: RunRegion) -> list[Any]:
    own, tested = len(carried), node.attrs.get("tested")
    trips = range(count - 1, -1, -1) if node.attrs.get("reverse") else range(count)
    rows = []
    # A map's float32 totals are summed a block at a time in float64, as native code does.
    narrow = [at for at, x in enumerate(carried) if getattr(x, "dtype", None) == np.float32]
    is_long_sum = node.primitive is regions.map_ and count > _BLOCK_TRIPS
    wide: dict[int, Any] = dict.fromkeys(narrow if is_long_sum else (), -0.0)
    for index in trips:
        if tested and not carried[0]:
            break
        check_deadline()
        results = run(node.regions[0], [np.int64(index), *carried])
        carried = results[:own]
        if len(results) > own:
            rows.append(results[own:])
        for at in wide if index % _BLOCK_TRIPS == 0 else ():
            wide[at] = wide[at] + np.asarray(carried[at], np.float64)
            carried[at] = np.full_like(carried[at], -0.0)
    for at, total in wide.items():
        carried[at] = np.asarray(total + carried[at], np.float32)
    if node.attrs.get("reverse"):
        rows.reverse()
    stacked = [
        _stack([row[at] for row in rows]) if rows else _no_rows(output.tensor_type)
        for at, output in enumerate(node.outputs[own:])
    ]
    return carried + stacked


def _no_rows(type_: TensorType) -> np.ndarray[Any, Any]:
    return np.zeros([0, *(size or 0 for size in type_.known_shape[1:])], type_.dtype)


def _check_shapes(node: Node, inputs: list[Any]) -> None:
    """Applies the type rule again, now that every size is known."""
    values = [
        constant_value(content) if isinstance(content, np.ndarray) else value
        for value, content in zip(node.inputs, inputs, strict=True)
    ]
    try:
        node.primitive.infer(*values, **node.attrs)
    except ValueError as error:
        raise _BAD_SHAPES(error) from None


def _stack(rows: list[np.ndarray[Any, Any]]) -> np.ndarray[Any, Any]:
    for row in rows:
        for first, other in zip(rows[0].shape, row.shape, strict=True):
            if first != other:
                raise RAGGED_STACK(first, other)
    return np.stack(rows)
