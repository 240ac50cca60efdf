"""Compiled functions as differentiable functions of JAX and of PyTorch.

The other library gets a closed program, whose parameters or constants hold all that the function
reads. Its pullback is such a program too, which runs the function again. So it sees the values that
the call saw, and can be differentiated in its turn.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anabranch.api.computation import Computation, TensorSpec
from anabranch.api.differentiable import fit_derivative, has_derivative
from anabranch.api.function import Function
from anabranch.api.prepared import prepared_call
from anabranch.api.runner import Runner
from anabranch.api.wrapping import compile_like, expect_function, name_of, options_of
from anabranch.arrays.host import host_tensor
from anabranch.capture.session import capture
from anabranch.ir.graph import Region
from anabranch.passes.autodiff.backward import Linearization, Seed
from anabranch.passes.autodiff.markers import can_rerun
from anabranch.passes.float_checks import NAN, add_float_checks
from anabranch.support import tree
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.replay import replay
from anabranch.tracing.scopes import unwrap, wrap
from anabranch.tracing.staging import Program, trace_program

AnyFunction = Callable[..., Any]


class _Kernel:
    """A closed program from arrays to arrays."""

    def __init__(self, name: str, region: Region, options: dict[str, Any]) -> None:
        self.name, self.region, self.options = name, region, options
        self.outputs = [at for at, value in enumerate(region.results) if has_derivative(value)]
        self._runner = Runner(Program(region), options["engine"], options["fastmath"])
        self._pullbacks: dict[tuple[int, ...], _Kernel] = {}

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        pairs = zip(arrays, self.region.params, strict=True)
        return self._runner.run([np.asarray(x, p.tensor_type.dtype) for x, p in pairs])

    def pullback(self, inputs: tuple[int, ...]) -> _Kernel:
        """From the arguments, and then the cotangents of `outputs`, to those of `inputs`."""
        params = self.region.params

        def pull(given: list[Any]) -> list[Any]:
            bindings = dict(zip(params, map(unwrap, given), strict=False))
            chosen = [params[at] for at in inputs]
            sweeps = Linearization(self.region, bindings, chosen, self.outputs, quiet=True)
            seeds = {
                at: Seed(fit_derivative(cotangent, wrap(sweeps.results[at]), "a cotangent"))
                for at, cotangent in zip(self.outputs, given[len(params) :], strict=True)
            }
            return sweeps.pull(seeds)

        if inputs not in self._pullbacks:
            values = [*params, *(self.region.results[at] for at in self.outputs)]
            region = trace_program(pull, [value.type for value in values]).region
            region = add_float_checks(region, [NAN]) if self.options["check_nans"] else region
            self._pullbacks[inputs] = _Kernel(f"the pullback of {self.name}", region, self.options)
        return self._pullbacks[inputs]


def _on_copies(f: AnyFunction, bridge: AnyFunction) -> Function:
    expect_function(f, bridge.__name__)

    def call(*args: Any, **kwargs: Any) -> Any:
        return capture(f, is_once=True)(*args, **kwargs)

    return compile_like(call, (bridge, f))


def _changes_state(f: AnyFunction, bridge: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name_of(f)} changes a Variable or something that it captures, which ab.{bridge} cannot"
        " do. Take that as an argument, and return its new value."
    )


def to_jax(f: AnyFunction) -> AnyFunction:
    """`f` as a function of JAX arrays, for `jax.jit`, `jax.vmap` and reverse mode.

    `f` gets copies of the arguments. What it captures is read when JAX traces it.
    """
    function = _on_copies(f, to_jax)
    import jax

    wrapped = weakref.WeakKeyDictionary[Computation, AnyFunction]()

    def described(leaf: Any) -> Any:
        return TensorSpec(leaf.shape, leaf.dtype) if isinstance(leaf, jax.Array) else leaf

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        specs, named = tree.map(described, (args, kwargs))
        computation = function.trace(*specs, **named)
        if computation not in wrapped:
            wrapped[computation] = _jax_function(_frozen(computation, f))
        assert computation._source is not None
        leaves = tree.leaves(computation._source.bind(*args, **kwargs))
        return tree.unflatten(computation._result, wrapped[computation](*leaves))

    return call


def _frozen(computation: Computation, f: AnyFunction) -> _Kernel:
    """With its Variables as constants."""
    program = computation._program
    if program.writes:
        raise _changes_state(f, "to_jax")
    computation._expect_to_stand_alone()
    if not can_rerun(program.region):
        raise UnsupportedError(
            f"{name_of(f)} draws random numbers or uses a callback's result, and JAX may repeat or"
            " drop a call. Compute that outside, and pass it in."
        )
    values = [cell.content for cell in program.reads]
    types = [param.type for param in program.region.params[: -len(values) or None]]
    region = trace_program(lambda own: replay(program.region, [*own, *values]), types).region
    if any(None in result.tensor_type.known_shape for result in region.results):
        raise UnsupportedError(
            f"the size of a result of {name_of(f)} depends on the data, and JAX needs to know it."
            " Return an array of a fixed size, and a count."
        )
    return _Kernel(name_of(f), region, options_of(f))


def _jax_function(kernel: _Kernel) -> AnyFunction:
    import jax

    def run(*arrays: Any) -> list[Any]:
        results = [value.tensor_type for value in kernel.region.results]
        dtypes = [jax.dtypes.canonicalize_dtype(result.dtype) for result in results]
        shapes = [jax.ShapeDtypeStruct(x.shape, d) for x, d in zip(results, dtypes, strict=True)]

        def on_host(*given: Any) -> list[Any]:
            return list(map(np.asarray, kernel(given), dtypes))

        return jax.pure_callback(on_host, shapes, *arrays, vmap_method="sequential")

    def forward(*primals: Any) -> tuple[Any, Any]:
        arrays = [primal.value for primal in primals]
        # As keys they stay plain ints.
        inputs = {at: None for at, primal in enumerate(primals) if primal.perturbed}
        return function(*arrays), (arrays, inputs)

    def backward(saved: Any, cotangents: Any) -> tuple[Any, ...]:
        arrays, params = saved[0], kernel.region.params
        inputs = tuple(at for at in sorted(saved[1]) if has_derivative(params[at]))
        seeds = [
            jax.numpy.zeros(x.shape, x.dtype)
            if isinstance(x := cotangents[at], jax.custom_derivatives.SymbolicZero)
            else x
            for at in kernel.outputs
        ]
        found = _jax_function(kernel.pullback(inputs))(*arrays, *_conjugates(seeds))
        by_position = dict(zip(inputs, _conjugates(found), strict=True))
        return tuple(map(by_position.get, range(len(arrays))))

    function = jax.custom_vjp(run)
    function.defvjp(forward, backward, symbolic_zeros=True)
    return function


def _conjugates(arrays: Sequence[Any]) -> list[Any]:
    """JAX's complex cotangents are the conjugates of ours and PyTorch's."""
    import jax

    return list(map(jax.numpy.conj, arrays))


def to_torch(f: AnyFunction) -> AnyFunction:
    """`f` as a function of PyTorch's CPU tensors, for autograd. `f` gets copies of them."""
    function = _on_copies(f, to_torch)
    import torch

    kernels = weakref.WeakKeyDictionary[Any, _Kernel]()

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        tensors = {}

        def stand_in(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor):
                return leaf
            array = np.array(_array_of(leaf))
            tensors[id(array)] = leaf
            return array

        args, kwargs = tree.map(stand_in, (args, kwargs))
        compiled, leaves, arrays, registers = prepared_call(function, args, kwargs, "ab.to_torch")
        program = compiled.computation._program
        if program.writes or compiled.written or compiled.outcome.changes:
            raise _changes_state(f, "to_torch")
        if compiled not in kernels:
            kernels[compiled] = _Kernel(name_of(f), program.region, options_of(f))
        own = {at: tensors[id(leaf)] for at, leaf in enumerate(leaves) if id(leaf) in tensors}
        operands = [own[at] if at in own else torch.tensor(x) for at, x in enumerate(arrays)]
        results = _torch_function().apply(kernels[compiled], *operands)
        outputs = [host_tensor(_array_of(result)) for result in results]
        by_identity = dict(zip(map(id, outputs), results, strict=True))
        return tree.map(lambda leaf: by_identity[id(leaf)], compiled.outcome(outputs, registers))

    return call


def _array_of(tensor: Any) -> Any:
    if tensor.device.type != "cpu":
        raise TypeError(f"ab.to_torch takes CPU tensors, found one on {tensor.device}. Use .cpu().")
    return tensor.numpy(force=True)


@functools.cache
def _torch_function() -> Any:
    import torch

    class Compiled(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, kernel: _Kernel, *tensors: Any) -> tuple[Any, ...]:
            context.kernel = kernel
            context.save_for_backward(*tensors)
            return tuple(map(torch.from_numpy, kernel(list(map(_array_of, tensors)))))

        @staticmethod
        def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
            kernel, wanted = context.kernel, context.needs_input_grad[1:]
            inputs = tuple(at for at, is_wanted in enumerate(wanted) if is_wanted)
            seeds = [cotangents[at] for at in kernel.outputs]
            found = Compiled.apply(kernel.pullback(inputs), *context.saved_tensors, *seeds)
            return None, *map(dict(zip(inputs, found, strict=True)).get, range(len(wanted)))

    return Compiled
