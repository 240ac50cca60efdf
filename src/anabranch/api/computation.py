"""`Computation`: a program traced for fixed argument types, ready to run, print or export."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from anabranch.api.runner import Runner
from anabranch.arrays import host
from anabranch.arrays.arguments import declared_shape, may_be_equal, with_sizes
from anabranch.arrays.effects import escape
from anabranch.arrays.packing import pack_lists
from anabranch.arrays.resident import Resident, as_resident, buffer_of, result_tensor
from anabranch.capture.calls import TakesTracedValues
from anabranch.capture.forms import call_ours
from anabranch.capture.heap import active
from anabranch.capture.objects import lower
from anabranch.capture.session import capture
from anabranch.drawing.notebooks import svg_or_notice
from anabranch.drawing.programs import picture_of_program
from anabranch.ir import pickling
from anabranch.ir.graph import Region
from anabranch.ir.printer import print_region
from anabranch.ir.types import TensorType
from anabranch.passes.pipeline import simplify
from anabranch.support import tree
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.promotion import adopt, to_adopt, weak_fits
from anabranch.tracing.recording import recordable, recording
from anabranch.tracing.replay import Replay, replay
from anabranch.tracing.scopes import context, scope_for
from anabranch.tracing.shapes import sizes
from anabranch.tracing.staging import Program, as_operand, trace_program
from anabranch.tracing.tensor import Tensor, to_dtype, type_of

ENGINES = ("native", "reference")
Array = np.ndarray[Any, Any]


@dataclass(frozen=True, init=False)
class TensorSpec:
    """The shape and dtype of an argument. A size of None stands for any size."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]

    def __init__(self, shape: Sequence[int | None], dtype: Any) -> None:
        if not isinstance(shape, list | tuple):
            raise TypeError(f"a shape is a tuple of ints and Nones, found {shape!r}")
        object.__setattr__(self, "shape", declared_shape(shape))
        object.__setattr__(self, "dtype", to_dtype(dtype))


tree.register_leaf(TensorSpec)


def check_engine(engine: str) -> str:
    if engine not in ENGINES:
        raise ValueError(f"engine must be 'native' or 'reference', found {engine!r}")
    return engine


def fit_argument(argument: Any, expected: TensorType, name: str) -> Tensor:
    """`argument` as a tensor of the type that a parameter expects."""
    tensor = to_adopt(as_resident(argument))
    is_literal = isinstance(argument, list | tuple) or tensor._weak
    if is_literal and weak_fits(tensor.dtype, expected.dtype):
        tensor = adopt(tensor, expected.dtype)
    if tensor.dtype != expected.dtype:
        raise TypeError(f"{name} must be {expected}, found {type_of(tensor)}")
    wanted = expected.known_shape
    if not may_be_equal(tensor.shape, wanted):
        raise ValueError(f"{name} must be {expected}, found {type_of(tensor)}")
    if isinstance(tensor, Resident) or tensor._array is not None:
        return tensor
    shape = [own if size is None else size for size, own in zip(wanted, sizes(tensor), strict=True)]
    return with_sizes(
        tensor, shape, escape(f"{name} must be {expected}") + ", found size {}, not {}"
    )


class Source(NamedTuple):
    """The function that a Computation was traced from."""

    bind: Callable[..., tuple[Any, ...]]  # gives one value for each of its parameters
    is_current: Callable[[], bool]  # whether the program still means what the function does
    function: Callable[..., Any]  # serves the calls if not
    obstacle: str | None  # why the program cannot be exported, or called from a Builder
    trace_for_xla: Callable[[], Computation] | None  # if it depends on the type of its device
    remade: Callable[[], tuple[Any, ...]]  # for pickling


class Computation(TakesTracedValues):
    """A traced program. Call it, or print it to see its IR."""

    def __init__(
        self,
        name: str,
        program: Program,
        parameters: Sequence[tuple[str, tree.Structure]],
        result: tree.Structure,
        weak_results: Sequence[bool],
        engine: str,
        source: Source | None = None,
        fastmath: bool = False,
        in_place: Mapping[int, int] | None = None,
    ) -> None:
        """Users get one from `Function.trace` or `Builder.build`."""
        self.name = name
        self._program = program
        self._parameters = tuple(parameters)
        self._result = result
        self._weak_results = tuple(weak_results)
        self._runner, self._source = Runner(program, engine, fastmath, in_place), source
        self._cell_types = [cell.content.type for cell in program.reads]

    @property
    def _input_names(self) -> list[str]:
        """A name for each tensor argument, such as `state[0]`."""
        return [name + path for name, layout in self._parameters for path in tree.paths(layout)]

    @property
    def _region(self) -> Region:
        return self._runner.simplified

    def _fits_variables(self) -> bool:
        """False once a variable that it reads has been given another shape."""
        return self._cell_types == [cell.content.type for cell in self._program.reads]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if context.scope is not None and active.trace is not None:
            return capture(self)(*args, **kwargs)
        source = self._source
        if source is None or source.is_current() or recording.recorder is not None:
            return host.on_host(self._call(*args, **kwargs))
        tensors = self._fitted(args, kwargs)
        with scope_for(tensors) as scope:
            return self._inline(tensors) if scope else source.function(*args, **kwargs)

    def _call_in_trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._source is None:
            return call_ours(self._call, args, kwargs)
        self._fitted(lower(args), lower(kwargs))
        return active.call(self._source.function, args, kwargs)

    @recordable
    def _call(self, *args: Any, **kwargs: Any) -> Any:
        tensors = self._fitted(args, kwargs)
        with scope_for(tensors) as scope:
            if scope is not None:
                return self._inline(tensors)
        return self._run(
            [buffer_of(x) if isinstance(x, Resident) else x._concrete("run it") for x in tensors]
        )

    def _fitted(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        if self._source is not None:
            args = self._source.bind(*args, **kwargs)
        elif kwargs or len(args) != len(self._parameters):
            count = len(self._parameters)
            raise TypeError(f"{self.name} takes {count} positional arguments, found {len(args)}")
        leaves = []
        for argument, (name, expected) in zip(pack_lists(args), self._parameters, strict=True):
            found, structure = (
                ([argument], expected) if expected == tree.LEAF else tree.flatten(argument)
            )
            if structure != expected:
                where = tree.difference(expected, structure, name)
                raise TypeError(f"{self.name} was built for another structure{where}")
            leaves += found
        params = self._program.region.params
        return [
            fit_argument(leaf, param.tensor_type, f"{name} of {self.name}")
            for leaf, param, name in zip(leaves, params, self._input_names, strict=False)
        ]

    def _is_current(self) -> bool:
        return self._fits_variables() and (self._source is None or self._source.is_current())

    def _expect_to_stand_alone(self) -> None:
        if self._source is not None and self._source.obstacle:
            raise UnsupportedError(f"{self.name} {self._source.obstacle}.")
        if not self._fits_variables():
            raise ValueError(f"a variable of {self.name} has changed its shape: trace it again")

    def _inline(self, arguments: Sequence[Any]) -> Any:
        self._expect_to_stand_alone()
        program, own = self._program, len(self._weak_results)
        results = replay(program.region, [*arguments, *(cell.read() for cell in program.reads)])
        for cell, value in zip(program.writes, results[own:], strict=True):
            cell.write(value)
        return tree.unflatten(self._result, map(as_operand, results, self._weak_results))

    def _run(self, arrays: list[Array]) -> Any:
        results = map(result_tensor, self._runner.run(arrays), self._weak_results)
        return tree.unflatten(self._result, results)

    def llvm_ir(self) -> str:
        """The optimised LLVM IR of the native engine."""
        return self._runner.native().llvm_ir()

    def assembly(self) -> str:
        """The machine code of the native engine, as text."""
        return self._runner.native().assembly()

    def ptx(self) -> str:
        """The GPU kernel of each `vmap`, as PTX text. It needs no GPU."""
        from anabranch.backends.llvm.gpu.ptx import ptx_of_program

        return ptx_of_program(self._region, self._runner.fastmath)

    def stablehlo(self) -> str:
        """The program as StableHLO text. A check or a print is left out, with a warning."""
        from anabranch.backends.stablehlo.lowering import stablehlo_text

        return stablehlo_text(*self._for_xla()._for_export())

    def _for_xla(self) -> Computation:
        trace = self._source and self._source.trace_for_xla
        return trace() if trace else self

    def _for_export(
        self, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
    ) -> tuple[Region, str, Sequence[str], Sequence[str]]:
        """The program with its variables as constants, and its own, input and output names."""
        program, region = self._program, self._region
        if program.writes:
            raise UnsupportedError(
                f"{self.name} assigns to {program.writes[0].name}, and ONNX, StableHLO and C keep"
                " no state. Take the value as an argument and return the new one, or export a"
                " GraphDef."
            )
        self._expect_to_stand_alone()
        if program.reads:
            values = [cell.content for cell in program.reads]
            types = [param.type for param in region.params[: -len(values)]]
            frozen = trace_program(lambda own: replay(self._region, [*own, *values]), types)
            region = simplify(frozen.region)
        if outputs is None:
            outputs = [f"output_{at}" for at in range(len(region.results))]
        if inputs is None:
            inputs = [name + "_in" * (name in outputs) for name in self._input_names]
        return region, self.name, inputs, outputs

    def __reduce__(self) -> tuple[Any, ...]:
        if self._source is not None:
            return self._source.remade()
        if self._program.reads or self._program.writes:
            raise TypeError(f"{self.name} uses a Variable, which it cannot take with it")
        fields = self._parameters, self._result, self._weak_results, self._runner.engine
        return _unpickled, (self.name, pickling.flattened(self._program.region), *fields)

    def _repr_svg_(self) -> str:
        parts = self._program, self._region, self._input_names, self._result
        return svg_or_notice(picture_of_program(self.name, *parts))

    def __str__(self) -> str:
        return f"{self.name}{print_region(self._region)}"

    def __repr__(self) -> str:
        pairs = zip(self._input_names, self._program.region.params, strict=False)
        return f"<Computation {self.name}({', '.join(f'{n}: {p.type}' for n, p in pairs)})>"


def _unpickled(name: str, flat: tuple[Any, ...], *fields: Any) -> Computation:
    return Computation(name, Program(Replay().program(pickling.restored(flat))), *fields)
