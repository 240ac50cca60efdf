"""The arguments of a call to a `Function`: which are tensors, and what the rest fix."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from anabranch.api.computation import TensorSpec, fit_argument
from anabranch.api.keys import Identity, static_key
from anabranch.arrays.packing import pack_lists
from anabranch.capture import capture
from anabranch.ir.types import TensorType
from anabranch.support import tree
from anabranch.tracing.operators import Operators
from anabranch.tracing.scopes import context
from anabranch.tracing.staging import to_operand
from anabranch.tracing.tensor import Tensor

if TYPE_CHECKING:
    from anabranch.api.function import Function


def _is_reference(leaf: Any) -> bool:
    """A Variable is passed as itself, so that the function can assign to it."""
    return isinstance(leaf, Operators) and not isinstance(leaf, Tensor)


def _expect_hashable(value: Any, what: str) -> None:
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"{what} must be hashable, as numbers and tuples are, found {type(value).__name__}"
        ) from None


class _Key(NamedTuple):
    """All that a program depends on, but for the types of its tensors and its device."""

    names: tuple[str, ...]
    keywords: frozenset[str]
    static: tuple[Hashable, ...]
    identities: tuple[tuple[int | None, Identity], ...]  # of the instance, and of Variables
    structure: tree.Structure
    details: tuple[Any, ...]


class Arguments:
    """The arguments of one call, split into tensors and what is fixed when tracing."""

    def __init__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function = function
        try:
            self.arguments = function._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{function._name}(): {error}") from None
        self.static = {name: self.arguments[name] for name in function._static & {*self.arguments}}
        for name, value in self.static.items():
            _expect_hashable(value, f"the static argument {name} of {function._name}")
        static = tuple((name, static_key(self.static[name])) for name in sorted(self.static))
        identities: list[tuple[int | None, Identity]] = []
        first = next(iter(self.arguments), "")
        self.has_instance = (
            function._has_instance(args)
            and first not in self.static
            and self.arguments[first] is args[0]  # and not all of *args
        )
        if self.has_instance:
            self.static[first] = args[0]
            identities.append((None, Identity(args[0])))
        if function._specs is not None:
            self._fill_defaults(len(function._specs))
        self.names = names = [name for name in self.arguments if name not in self.static]
        values = tuple(self.arguments[name] for name in names)
        self.specs: list[TensorSpec] | None = None
        if function._specs is not None:
            values = self._fit(values, function._specs)
        found, self.structure = tree.flatten(values if context.scope else pack_lists(values))
        self.references = {at: leaf for at, leaf in enumerate(found) if _is_reference(leaf)}
        self.leaves = [leaf for at, leaf in enumerate(found) if at not in self.references]
        identities += [(at, Identity(leaf)) for at, leaf in self.references.items()]
        details = tree.fine_points(self.structure)
        # Otherwise arguments go by position where they can, and both ways share one program.
        keywords = frozenset(kwargs if function._keeps_keywords else ()).intersection(names)
        self.key = _Key(tuple(names), keywords, static, tuple(identities), self.structure, details)

    def _fill_defaults(self, count: int) -> None:
        """Gives their defaults to the `count` parameters that an input_signature is for."""
        parameters = self.function._signature.parameters
        fixed = self.function._static | {*self.static}
        given = dict(self.arguments)
        for name in [name for name in parameters if name not in fixed][:count]:
            if parameters[name].default is not inspect.Parameter.empty:
                given.setdefault(name, parameters[name].default)
        self.arguments = {name: given[name] for name in parameters if name in given}

    def converted(self, convert: Callable[[Any], Any]) -> list[Any]:
        """`convert` of each leaf. An error says which argument is at fault."""
        items: list[Any] = []
        try:
            items.extend(map(convert, self.leaves))
        except TypeError as error:
            pairs = zip(self.names, self.structure.children, strict=True)
            labels = [name + path for name, layout in pairs for path in tree.paths(layout)]
            label = [label for at, label in enumerate(labels) if at not in self.references]
            if not isinstance(self.leaves[len(items)], np.ndarray | np.generic | Operators):
                error.args = (f"{error}. To keep it a Python value, name it in static_argnames.",)
            error.args = (f"{label[len(items)]} of {self.function._name}: {error}",)
            raise
        return items

    def _fit(self, values: tuple[Any, ...], specs: tuple[Any, ...]) -> tuple[Any, ...]:
        name = self.function._name
        parameters = self.function._signature.parameters
        gathers = (
            bool(values) and parameters[self.names[-1]].kind is inspect.Parameter.VAR_POSITIONAL
        )
        spread = (*values[:-1], *values[-1]) if gathers else values
        if len(spread) != len(specs):
            raise TypeError(
                f"{name} has an input_signature of {len(specs)} arguments, found {len(spread)}"
            )
        labels = [
            *self.names[: len(values) - gathers],
            *map("argument {}".format, range(len(spread))),
        ]

        def fit(label: str, spec: Any, value: Any) -> Any:
            """Goes down `spec` only, since a list in a tensor's place is that tensor's elements."""
            if isinstance(spec, TensorSpec):
                if isinstance(value, TensorSpec):
                    return spec
                return fit_argument(value, TensorType(spec.dtype, spec.shape), f"{label} of {name}")
            wanted, found = tree.flatten(spec)[1], tree.flatten(value)[1]
            if wanted[:2] != found[:2] or len(wanted.children) != len(found.children):
                where = tree.difference(wanted, found, label)
                raise TypeError(f"the input_signature of {name} has another structure{where}")
            if wanted.kind == "static":
                return value
            parts = map(fit, tree.steps(wanted, label), tree.split(spec)[0], tree.split(value)[0])
            return tree.join(found.kind, found.detail, list(parts))

        fitted = list(map(fit, labels, specs, spread))
        self.specs = tree.leaves(specs)
        fixed = len(values) - 1
        return (*fitted[:fixed], tuple(fitted[fixed:])) if gathers else tuple(fitted)

    def invoke(self, leaves: Sequence[Any]) -> Any:
        """Calls the Python function with `leaves` in place of the tensor arguments."""
        leaves = list(leaves)
        for at, reference in self.references.items():
            leaves.insert(at, reference)
        values = dict(zip(self.names, tree.unflatten(self.structure, leaves), strict=True))
        arguments = {name: (values | self.static)[name] for name in self.arguments}
        named = {name: arguments.pop(name) for name in self.names if name in self.key.keywords}
        bound = inspect.BoundArguments(self.function._signature, arguments)  # type: ignore[arg-type]
        return capture(self.function._fn)(*bound.args, **bound.kwargs, **named)

    def inline(self) -> Any:
        return tree.map(to_operand, self.invoke([to_operand(leaf) for leaf in self.leaves]))

    def parameters(self) -> list[tuple[str, tree.Structure]]:
        if self.references:
            return [("argument", tree.flatten(self.leaves)[1])]
        return list(zip(self.names, self.structure.children, strict=True))

    def binder(self) -> Callable[..., tuple[Any, ...]]:
        """Lets a Computation be called as its function is, with the same static arguments."""
        function, key = self.function._without_programs(), self.key

        def bind_arguments(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
            call = Arguments(function, args, kwargs)
            if call.key[:4] != key[:4]:
                raise TypeError(f"{function._name} was traced for other static arguments")
            return (
                (call.leaves,) if call.references else tree.unflatten(call.structure, call.leaves)
            )

        return bind_arguments
