"""A function under construction: its blocks, its stack and its control flow."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from anabranch.backends.llvm.emit.facts import Facts
from anabranch.backends.llvm.emit.instructions import Instructions, Symbol
from anabranch.backends.llvm.emit.types import BOOL, I64, PTR, Number, Type
from anabranch.backends.llvm.emit.values import Index, Operand, Val, known

if TYPE_CHECKING:
    from anabranch.backends.llvm.emit.module import Module

# Every module's text ends with these two nodes.
BRANCH_WEIGHTS = (
    '!0 = !{!"branch_weights", i32 2000, i32 1}\n!1 = !{!"branch_weights", i32 1, i32 2000}\n'
)
# Marks a function for LLVM's whole simplification pipeline.
FULL_PIPELINE = '"full-pipeline"'
# Marks one that does so much of the work that it is optimised before the others are.
KERNEL = '"kernel"'
_LARGEST_HOT_FUNCTION = 1500
_WEIGHT_OF = {True: ", !prof !0", False: ", !prof !1", None: ""}


class BasicBlock:
    """It is complete once it has a `terminator`."""

    __slots__ = ("label", "lines", "phis", "terminator")

    def __init__(self, label: str) -> None:
        self.label = label
        self.phis: list[Phi] = []
        self.lines: list[str] = []
        self.terminator: str | None = None


class Phi(Val):
    """A value that depends on the block that control came from."""

    __slots__ = ("incoming",)

    def __init__(self, type: Type, text: str, function: Function) -> None:
        super().__init__(type, text, function)
        self.incoming: list[str] = []

    def add(self, value: Operand, block: BasicBlock) -> None:
        if not isinstance(value, Val):
            value = self.function.const(self.type, value)
        if value.type is not self.type:
            raise TypeError(f"expected {self.type}, found {value.type}")
        self.incoming.append(f"[{value.text}, %{block.label}]")


class Variable:
    """A mutable local. It lives on the stack until LLVM moves it to registers."""

    __slots__ = ("function", "pointer", "type")

    def __init__(self, function: Function, type: Type, pointer: Val) -> None:
        self.function, self.type, self.pointer = function, type, pointer

    def get(self) -> Val:
        return self.function.assign(self.type, f"load {self.type.text}, {self.pointer}")

    def set(self, value: Operand) -> None:
        self.function.emit(f"store {self.function.value(self.type, value)}, {self.pointer}")


class WhileLoop:
    """The handle of `Function.while_`. `head` starts a trip and `exit` follows the loop."""

    def __init__(self, function: Function) -> None:
        self.function, self.head, self.exit = function, function.block(), function.block()

    def leave_if(self, condition: Val, likely: bool | None = None) -> None:
        self.function.branch_if(condition, self.exit, likely)

    def leave_unless(self, condition: Val, likely: bool | None = None) -> None:
        rest = self.function.block()
        self.function.cbranch(condition, rest, self.exit, likely)
        self.function._go_on(rest)


class Function(Instructions):
    """Made by `Module.function`. Instructions go to the end of the block `current`."""

    def __init__(
        self,
        module: Module,
        returns: Type | None,
        params: Sequence[Type],
        name: str | None,
        attributes: Sequence[str],
        noalias: Sequence[int],
    ) -> None:
        self.module, self.returns, self.name = module, returns, name
        self.attributes = list(attributes)
        self.params: list[Val] = []
        self._declared_params: list[str] = []
        for position, type in enumerate(params):
            self.add_param(type, noalias=position in noalias)
        self.size = 0  # the values named so far: a measure of what LLVM will have to do
        self.is_hot = False  # set it where a long scalar loop makes more optimising worth its time
        self.has_loops = False
        self.places: dict[str, Hashable] = {}  # for a caller's notes on what pointers are equal
        self.shifts: dict[str, tuple[Val, int]] = {}  # and on which are another plus some bytes
        self.multiples: dict[str, tuple[Val, int]] = {}  # integers that are another times a number
        self.facts = Facts()
        self._allocas: list[str] = []
        self._blocks: list[BasicBlock] = []
        self._entered: dict[BasicBlock, None] = {}
        self._open_if: tuple[BasicBlock, BasicBlock] | None = None
        self.enter(self.block())

    def add_param(self, type: Type, *, noalias: bool = False) -> Val:
        """Adds a parameter, at any time before `finish`."""
        param = Val(type, f"%p{len(self.params)}", self)
        self.params.append(param)
        self._declared_params.append(f"{type.text}{' noalias' if noalias else ''} {param.text}")
        return param

    def emit(self, instruction: str) -> None:
        self._open_block().lines.append(instruction)

    def assign(self, type: Type, instruction: str) -> Val:
        name = self._fresh_name()
        self._open_block().lines.append(f"{name} = {instruction}")
        return Val(type, name, self)

    def literal(self, type: Type, text: str, known: Number | None = None) -> Val:
        return Val(type, text, self, known)

    def _fresh_name(self) -> str:
        self.size += 1
        return f"%v{self.size}"

    def _open_block(self) -> BasicBlock:
        if self.current.terminator is not None:
            self.enter(self.block())  # code after a jump is dead, but must still be well formed
        return self.current

    # The stack

    def alloca(self, type: Type, count: int = 1, align: int | None = None) -> Val:
        """Stack space for `count` values, which lasts for the whole call."""
        stored = type.stored
        if align is None:
            size = count * type.lanes * type.itemsize
            align = 64 if size >= 64 else 16 if size >= 16 else 8
        return self._reserve(f"[{count} x {stored.text}], align {align}")

    def variable(self, type: Type, initial: Operand | None = None) -> Variable:
        """A mutable local, set to `initial` at this point of the code."""
        variable = Variable(self, type, self._reserve(type.text))
        if initial is not None:
            variable.set(initial)
        return variable

    def _reserve(self, what: str) -> Val:
        name = self._fresh_name()
        self._allocas.append(f"{name} = alloca {what}")
        return Val(PTR, name, self)

    # Raw blocks

    def block(self) -> BasicBlock:
        """A new, empty block. Fill it after `enter`."""
        self._blocks.append(BasicBlock(f"b{len(self._blocks)}"))
        return self._blocks[-1]

    def enter(self, block: BasicBlock) -> None:
        self.facts.forget()
        self._go_on(block)

    def _go_on(self, block: BasicBlock) -> None:
        """Enters a block where all the facts still hold."""
        self.current = block
        self._entered[block] = None

    def _terminate(self, instruction: str) -> None:
        if self.current.terminator is None:
            self.current.terminator = instruction

    def branch(self, target: BasicBlock) -> None:
        """Like every terminator, this does nothing where the block has ended already."""
        self._terminate(f"br label %{target.label}")

    def cbranch(
        self, condition: Val, then: BasicBlock, other: BasicBlock, likely: bool | None = None
    ) -> None:
        condition = self.value(BOOL, condition)
        targets = f"label %{then.label}, label %{other.label}"
        self._terminate(f"br {condition}, {targets}{_WEIGHT_OF[likely]}")

    def branch_if(self, condition: Val, target: BasicBlock, likely: bool | None = None) -> None:
        """Otherwise the code goes on."""
        rest = self.block()
        self.cbranch(condition, target, rest, likely)
        self._go_on(rest)

    def switch(self, selector: Val, default: BasicBlock, cases: Mapping[int, BasicBlock]) -> None:
        arms = " ".join(
            f"{self.const(selector.type, number)}, label %{block.label}"
            for number, block in cases.items()
        )
        self._terminate(f"switch {selector}, label %{default.label} [{arms}]")

    def phi(self, type: Type, *incoming: tuple[Operand, BasicBlock]) -> Phi:
        """A phi at the top of the current block. More edges may be added to it later."""
        phi = Phi(type, self._fresh_name(), self)
        self.current.phis.append(phi)
        for value, block in incoming:
            phi.add(value, block)
        return phi

    def ret(self, value: Operand | None = None) -> None:
        if self.returns is None:
            self._terminate("ret void")
        else:
            assert value is not None
            self._terminate(f"ret {self.value(self.returns, value)}")

    # Structured control flow

    @contextmanager
    def if_(self, condition: Val | bool, likely: bool | None = None) -> Iterator[None]:
        then, after = self.block(), self.block()
        self.cbranch(self.value(BOOL, condition), then, after, likely)
        self._go_on(then)
        with self.facts:
            yield
        self.branch(after)
        self._open_if = self.current, after
        self._go_on(after)

    @contextmanager
    def else_(self) -> Iterator[None]:
        """The other arm of the `if_` that has just ended."""
        if self._open_if is None or self._open_if[1] is not self.current or self.current.lines:
            raise ValueError("else_ must come straight after if_")
        (then_end, other), after = self._open_if, self.block()
        if then_end.terminator == f"br label %{other.label}":
            then_end.terminator = f"br label %{after.label}"
        with self.facts:
            yield
        self.branch(after)
        self._go_on(after)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Val]:
        """Counts like `range`, in 64 bits. A step that is not a constant must be positive."""
        first, last, step = (self.value(I64, bound) for bound in (start, stop, step))
        descending = (known(step) or 0) < 0

        def in_range(counter: Val) -> Val:
            return counter > last if descending else counter < last

        runs = in_range(first)
        if runs.known and step.known is not None and not in_range(first + step).known:
            yield first
            return
        self.has_loops = True
        before, body, after = self._open_block(), self.block(), self.block()
        if runs.known:
            self.branch(body)
        else:
            self.cbranch(runs, body, after)
        self._go_on(body)
        counter = self.phi(I64, (first, before))
        with self.facts:
            yield counter
            following = self.assign(I64, f"add nsw {counter}, {step.text}")
            counter.add(following, self.current)
            self.cbranch(in_range(following), body, after)
        self._go_on(after)

    @contextmanager
    def while_(self) -> Iterator[WhileLoop]:
        """Repeats the body until it leaves by `leave_if` or `leave_unless`."""
        loop, self.has_loops = WhileLoop(self), True
        self.branch(loop.head)
        self._go_on(loop.head)
        with self.facts:
            yield loop
        self.branch(loop.head)
        self._go_on(loop.exit)

    def finish(self) -> Symbol:
        """Adds the function to its module. One with no result returns at its end."""
        if self.returns is None:
            self.ret()
        self._blocks[0].lines[:0] = self._allocas
        lines = []
        for block in {**self._entered, **dict.fromkeys(self._blocks)}:
            lines.append(f"{block.label}:")
            for phi in block.phis:
                lines.append(f"{phi.text} = phi {phi.type.text} {', '.join(phi.incoming)}")
            lines += block.lines
            if block.terminator is None and block in self._entered:
                raise ValueError(f"block {block.label} has no terminator")
            lines.append(block.terminator or "unreachable")
        is_marked = self.is_hot and self.size <= _LARGEST_HOT_FUNCTION
        attributes = " ".join(["nounwind", *self.attributes, *[FULL_PIPELINE] * is_marked])
        body = "\n".join([f"({', '.join(self._declared_params)}) {attributes} {{", *lines, "}"])
        name = self.module.add_function(self.name, self.returns, body)
        return Symbol(name, self.returns, tuple(param.type for param in self.params))
