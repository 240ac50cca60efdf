"""The types of a recursive function's operands, which only widen until they fit every call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from anabranch.capture.errors import Refusal, Retrace
from anabranch.ir.graph import Value
from anabranch.ir.types import forget_sizes
from anabranch.passes.recursion.blocks import recursive_call
from anabranch.passes.recursion.stack_machine import stage_recursion
from anabranch.tracing.cells import Cell
from anabranch.tracing.scopes import UNSET, Scope, bind_all, context, unwrap
from anabranch.tracing.staging import Kind, as_operand, conform, kind_of, meet, to_operand


class Signature:
    """Each widening raises `Retrace(owner)`. The cells that are written go both in and out."""

    def __init__(self, owner: object, outer: Scope) -> None:
        self.owner, self.outer = owner, outer
        self.primitive = recursive_call()
        self.params: list[Kind] | None = None
        self.results: list[Kind] | None = None  # None until a path has been seen to return
        self.cells: dict[Cell, Kind] = {}
        self.scope = outer  # that of the body, once it is being traced

    def stage(
        self, arguments: Sequence[Any], body: Callable[[list[Any]], Sequence[Any] | None]
    ) -> list[Any]:
        """The outermost call. `body` gives None if it never returns."""
        self.scope = self.outer
        inputs = self._arguments(arguments)
        assert self.params is not None
        with Scope(self.outer) as self.scope:
            params = [self.scope.parameter(kind.type) for kind in self._with_cells(self.params)]
            found = body(self._receive(params, self.params))
            if found is None:
                results = self._conformed([UNSET] * len(self.results or ()), self.results or [])
            else:
                is_first, self.results = self.results is None, self._fit(self.results, found)
                if is_first:
                    raise Retrace(self.owner)
                results = self._conformed(found, self.results)
        outputs = stage_recursion(self.scope.finish(results), self.primitive, inputs)
        return self._receive(outputs, self.results or [])

    def call(self, arguments: Sequence[Any]) -> list[Any]:
        """A call from inside the body."""
        inputs, results = self._arguments(arguments), self.results or []
        types = tuple(kind.type for kind in self._with_cells(results))
        return self._receive(bind_all(self.primitive, inputs, {"types": types}), results)

    def _arguments(self, arguments: Sequence[Any]) -> list[Value]:
        self.params = self._fit(self.params, arguments)
        return self._conformed(arguments, self.params)

    def _fit(self, kinds: list[Kind] | None, operands: Sequence[Any]) -> list[Kind]:
        if kinds is None:
            return [self._kind(operand) for operand in operands]
        met = [self._met(*pair) for pair in zip(kinds, operands, strict=True)]
        if met != kinds:
            kinds[:] = met
            raise Retrace(self.owner)
        return kinds

    def _kind(self, operand: Any) -> Kind:
        kind = kind_of(to_operand(operand))
        return kind._replace(
            type=forget_sizes(kind.type, lambda size: size.scope.depth > self.outer.depth)
        )

    def _met(self, kind: Kind, operand: Any) -> Kind:
        found = self._kind(operand)
        met = kind if found.unset else meet(kind, found)
        if met is None:
            raise Refusal(
                f"a value is {kind} in one call of this recursion and {found} in another. Give it"
                " one dtype and one rank in all of them."
            )
        return met

    def _with_cells(self, kinds: list[Kind]) -> list[Kind]:
        return [*kinds, *self.cells.values()]

    def _conformed(self, operands: Sequence[Any], kinds: list[Kind]) -> list[Value]:
        """The operands, and then what the cells hold now."""
        before, scope = dict(self.cells), context.scope
        assert scope is not None
        while scope.depth > self.outer.depth:
            for cell in [cell for cell in scope.cells if self._is_older(cell)]:
                self.cells.setdefault(cell, self._kind(cell.value_in(self.outer)))
            scope = scope.parent or self.outer
        self.cells = {cell: self._met(kind, cell.read()) for cell, kind in self.cells.items()}
        if self.cells != before:
            raise Retrace(self.owner)
        given = [*map(to_operand, operands), *(cell.read() for cell in self.cells)]
        pairs = zip(given, self._with_cells(kinds), strict=True)
        return [context.scope.use(unwrap(conform(*pair))) for pair in pairs]  # type: ignore[union-attr]

    def _is_older(self, cell: Cell) -> bool:
        return cell.home is None or cell.home.depth <= self.outer.depth

    def _receive(self, values: Sequence[Value], kinds: list[Kind]) -> list[Any]:
        """Hands the last values to the cells, and gives the others as operands."""
        pairs = zip(values, self._with_cells(kinds), strict=True)
        operands = [UNSET if kind.unset else as_operand(value, kind.weak) for value, kind in pairs]
        for cell, operand in zip(self.cells, operands[len(kinds) :], strict=True):
            cell.write(operand)
        return operands[: len(kinds)]
