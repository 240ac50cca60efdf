"""`Builder`: computations put together op by op, with tuples, Conditional, Call and While."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from anabranch import arrays
from anabranch.api.computation import Computation, TensorSpec, check_engine
from anabranch.arrays import control
from anabranch.arrays.arguments import may_be_equal, static_int
from anabranch.ir.graph import Value
from anabranch.ir.primitive import locate
from anabranch.ir.types import BOOL, TensorType
from anabranch.support import tree
from anabranch.support.errors import GraphError
from anabranch.tracing.promotion import adopt, weak_fits
from anabranch.tracing.scopes import Scope, current_origin
from anabranch.tracing.staging import finish_program
from anabranch.tracing.tensor import Tensor, from_value, to_tensor, value_of


class _Tuple:
    """A Builder's tuple. It is no Python tuple, which array functions would take for an array."""

    def __init__(self, elements: Sequence[Any]) -> None:
        self._elements = tuple(elements)

    def __len__(self) -> int:
        return len(self._elements)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._elements)

    def __getitem__(self, index: int) -> Any:
        return self._elements[index]

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("expected a tensor, found a tuple. Take it apart with get_tuple_element.")

    def __repr__(self) -> str:
        return f"Tuple{self._elements}"


def _boxed(item: Any) -> Any:
    return _Tuple([_boxed(part) for part in item]) if type(item) is tuple else item


def _unboxed(item: Any) -> Any:
    """Nested Python tuples of tensors."""
    if isinstance(item, _Tuple) or type(item) is tuple:
        return tuple(_unboxed(part) for part in item)
    return tree.map(to_tensor, item)


def _specs(structure: tree.Structure, values: Iterator[Value]) -> Any:
    types = (value.tensor_type for value in values)
    return tree.unflatten(structure, (TensorSpec(t.known_shape, t.dtype) for t in types))


def _parameter_specs(computation: Computation) -> list[Any]:
    params = iter(computation._program.region.params)
    return [_specs(structure, params) for _, structure in computation._parameters]


def _result_specs(computation: Computation) -> Any:
    return _specs(computation._result, iter(computation._program.region.results))


def _shown(typed: Any) -> str:
    text = tree.map(lambda leaf: str(TensorType(leaf.dtype, leaf.shape)), typed)
    return str(text).replace("'", "").replace("?", "None")


def _fits(found: Any, spec: Any) -> bool:
    """Whether tensors, or specs, are of the types in `spec`. Unknown sizes are checked later."""
    (leaves, structure), (specs, expected) = tree.flatten(found), tree.flatten(spec)
    return structure == expected and all(map(_leaf_fits, leaves, specs))


def _leaf_fits(leaf: Any, spec: TensorSpec) -> bool:
    is_weak = isinstance(leaf, Tensor) and leaf._weak
    return (
        leaf.dtype == spec.dtype or (is_weak and weak_fits(leaf.dtype, spec.dtype))
    ) and may_be_equal(leaf.shape, spec.shape)


class Builder:
    """Builds one `Computation`. The ordinary `ab` functions work on the tensors that it gives."""

    def __init__(self, name: str = "computation") -> None:
        self.name = name
        self._scope = Scope(None)
        self._parameters: dict[int, tuple[str, Any]] = {}

    def _error(self, problem: str) -> GraphError:
        return GraphError(locate(f"in {self.name}: {problem}", current_origin()))

    @contextmanager
    def _building(self) -> Iterator[Scope]:
        if self._scope.finished:
            raise self._error("this Builder has already built its computation")
        with self._scope as scope:
            yield scope

    def parameter(self, number: int, shape: Any, dtype: Any = None, name: str | None = None) -> Any:
        """Argument `number`: a shape and a dtype, or a `TensorSpec`, or nested tuples of those."""
        number = static_int(number, "a parameter's number")
        spec = shape if dtype is None else TensorSpec(shape, dtype)
        if not _is_spec(spec):
            raise TypeError(
                f"a parameter needs a shape and a dtype, or TensorSpecs, found {spec!r}"
            )
        if number < 0 or number in self._parameters:
            raise self._error(f"parameter number {number} is negative or already taken")
        with self._building() as scope:
            tensors = tree.map(
                lambda leaf: from_value(scope.parameter(TensorType(leaf.dtype, leaf.shape))), spec
            )
        self._parameters[number] = name or f"parameter_{number}", tensors
        return _boxed(tensors)

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        """A constant. Without `dtype`, a Python number takes the type of what it meets."""
        return to_tensor(value) if dtype is None else arrays.constant(value, dtype)

    def tuple(self, elements: Sequence[Any]) -> Any:
        """A tuple of tensors and tuples. It may be empty."""
        return _Tuple([_boxed(_unboxed(element)) for element in elements])

    def get_tuple_element(self, t: Any, i: int) -> Any:
        """Element `i` of the tuple `t`."""
        elements, index = _unboxed(t), static_int(i, "a tuple's index")
        if not isinstance(elements, tuple) or not 0 <= index < len(elements):
            raise self._error(f"{_shown(elements)} is not a tuple with an element {index}")
        return _boxed(elements[index])

    def _arguments(self, computation: Any, operands: Sequence[Any], role: str) -> list[Any]:
        """The operands in the types of the computation's parameters."""
        if not isinstance(computation, Computation):
            raise TypeError(f"{role} must be a Computation, found {type(computation).__name__}")
        specs, operands = _parameter_specs(computation), [_unboxed(item) for item in operands]
        if len(specs) != len(operands):
            raise self._error(
                f"{role}, {computation.name}, has the parameters {_shown(specs)}, but the operands"
                f" are {_shown(operands)}"
            )
        for operand, spec, (name, _) in zip(operands, specs, computation._parameters, strict=True):
            if not _fits(operand, spec):
                raise self._error(
                    f"the operand {_shown(operand)} does not match parameter {name!r} of {role},"
                    f" {computation.name}, which is {_shown(spec)}"
                )
        return tree.map(lambda operand, spec: adopt(operand, spec.dtype), operands, specs)

    def call(self, computation: Computation, operands: Sequence[Any]) -> Any:
        """The result of `computation`, with an operand for each of its parameters."""
        with self._building():
            return _boxed(computation(*self._arguments(computation, operands, "the callee")))

    def conditional(
        self,
        pred: Any,
        true_operand: Any,
        true_computation: Computation,
        false_operand: Any,
        false_computation: Computation,
    ) -> Any:
        """Runs one of two computations, each on its own operand."""
        branches = {
            "the false branch": (false_computation, false_operand),
            "the true branch": (true_computation, true_operand),
        }
        return self._choose(pred, "b", "the predicate must be a scalar bool", branches)

    def indexed_conditional(
        self, index: Any, computations: Sequence[Computation], operands: Sequence[Any]
    ) -> Any:
        """Runs computation `index` on its own operand. An index out of range runs the last."""
        if not computations or len(computations) != len(operands):
            raise self._error(f"found {len(computations)} branches and {len(operands)} operands")
        pairs = enumerate(zip(computations, operands, strict=True))
        branches = {f"branch {number}": pair for number, pair in pairs}
        return self._choose(index, "iu", "the index must be a scalar integer", branches)

    def _choose(self, index: Any, kinds: str, rule: str, branches: dict[str, Any]) -> Any:
        with self._building():
            index = _unboxed(index)
            if not isinstance(index, Tensor) or index.ndim or index.dtype.kind not in kinds:
                raise self._error(f"{rule}, found {_shown(index)}")
            calls = [(fn, self._arguments(fn, [x], role)) for role, (fn, x) in branches.items()]
            results = [_result_specs(fn) for fn, _ in calls]
            for role, result in zip(branches, results, strict=True):
                if not _fits(result, results[0]):
                    raise self._error(
                        f"{next(iter(branches))} returns {_shown(results[0])}, but {role} returns"
                        f" {_shown(result)}"
                    )
            runs = [lambda call=call: call[0](*call[1]) for call in calls]
            return _boxed(control.choose(index, runs))

    def while_loop(self, condition: Computation, body: Computation, init: Any) -> Any:
        """Repeats `state = body(state)`, from `init`, while `condition(state)` holds."""
        with self._building():
            (state,) = self._arguments(body, [init], "the body")
            self._arguments(condition, [state], "the condition")
            test, after = _result_specs(condition), _result_specs(body)
            if not _fits(test, TensorSpec((), BOOL)):
                raise self._error(f"the condition must return a scalar bool, not {_shown(test)}")
            if not _fits(after, _parameter_specs(body)[0]):
                raise self._error(f"the body takes {_shown(state)}, but returns {_shown(after)}")
            return _boxed(control.while_loop(condition, lambda x: [body(x)], [state])[0])

    def build(self, root: Any, *, engine: str = "native") -> Computation:
        """The computation that returns `root`. A Builder builds once."""
        check_engine(engine)
        numbers = sorted(self._parameters)
        if numbers != list(range(len(numbers))):
            raise self._error(f"parameters are numbered from 0 with no gap, found {numbers}")
        declared = [self._parameters[number] for number in numbers]
        with self._building() as scope:
            results, structure = tree.flatten(_unboxed(root))
        scope.params = [value_of(leaf) for leaf in tree.leaves(declared)]
        parameters = [(name, tree.flatten(tensors)[1]) for name, tensors in declared]
        program = finish_program(scope, results)
        return Computation(
            self.name, program, parameters, structure, [False] * len(results), engine
        )

    def __repr__(self) -> str:
        return f"<Builder {self.name}>"


def _is_spec(spec: Any) -> bool:
    return isinstance(spec, TensorSpec) or (type(spec) is tuple and all(map(_is_spec, spec)))
