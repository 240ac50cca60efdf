"""A module under construction. Its text depends only on what was built, never on addresses."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from anabranch.backends.llvm.emit.function import BRANCH_WEIGHTS, Function
from anabranch.backends.llvm.emit.instructions import Symbol
from anabranch.backends.llvm.emit.types import PTR, Type
from anabranch.backends.llvm.emit.values import Val
from anabranch.backends.llvm.targets.target import Target
from anabranch.support.errors import UnsupportedError


class Module:
    """Functions, constant arrays and external symbols, for the machine `target`."""

    def __init__(self, target: Target) -> None:
        if target.pointer_bytes != PTR.itemsize:
            raise UnsupportedError('native code needs a 64-bit Python: use engine="reference"')
        self.target = target
        self._exported: dict[str, int] = {}  # the position of each among the definitions
        self._definitions: list[str] = []
        self._declarations: dict[str, str] = {}
        self._shared: dict[Hashable, str] = {}
        self._helpers: dict[Hashable, Symbol] = {}

    def function(
        self,
        returns: Type | None,
        params: Sequence[Type],
        *,
        name: str | None = None,
        attributes: Sequence[str] = (),
        noalias: Sequence[int] = (),
    ) -> Function:
        """Starts a function, which `Function.finish` ends. Several may be open at once.

        One with a `name` is exported. The others are private, and those with equal text become
        one. `attributes` are LLVM's, such as "alwaysinline", "noinline" or "cold"; `noalias`
        gives the positions of the pointers whose memory is reached in no other way.
        """
        return Function(self, returns, params, name and _global_name(name), attributes, noalias)

    def helper(
        self,
        key: Hashable,
        returns: Type | None,
        params: Sequence[Type],
        build: Callable[..., Val | None],
        *,
        attributes: Sequence[str] = (),
        noalias: Sequence[int] = (),
    ) -> Symbol:
        """The private function known by `key`. `build(f, *params)` makes it the first time."""
        if key not in self._helpers:
            f = self.function(returns, params, attributes=attributes, noalias=noalias)
            result = build(f, *f.params)
            if result is not None:
                f.ret(result)
            self._helpers[key] = f.finish()
        return self._helpers[key]

    def external(self, name: str, returns: Type | None, params: Sequence[Type]) -> Symbol:
        """A C function of the process, or one given to `jit.provide_symbol`."""
        text = _global_name(name)
        self.declare(text, returns.text if returns else "void", params)
        return Symbol(text, returns, tuple(params))

    def external_data(self, name: str) -> Symbol:
        """A C variable of the process, or memory given to `jit.provide_symbol`."""
        text = _global_name(name)
        self._declarations[text] = f"{text} = external global i8"
        return Symbol(text)

    def constant_bytes(self, data: bytes, align: int = 64) -> Symbol:
        """A read-only array. Its text is three times its size, so keep large data outside."""
        if (data, align) not in self._shared:
            name = self._shared[data, align] = f"@c.{len(self._definitions)}"
            escaped = "\\" + data.hex("\\") if data else ""
            array = f'[{len(data)} x i8] c"{escaped}", align {align}'
            self._definitions.append(f"{name} = private unnamed_addr constant {array}")
        return Symbol(self._shared[data, align])

    def global_word(self) -> Symbol:
        """A new private variable of 64 bits, which starts as zero."""
        name = f"@g.{len(self._definitions)}"
        self._definitions.append(f"{name} = internal global i64 0, align 8")
        return Symbol(name)

    def declare(self, name: str, returns: str, params: Sequence[Type]) -> None:
        if name not in self._declarations:
            types = ", ".join(type.text for type in params)
            self._declarations[name] = f"declare {returns} {name}({types})"

    def add_function(self, name: str | None, returns: Type | None, body: str) -> str:
        """Takes the text of a finished function, from its parameters on, and gives its name."""
        result = returns.text if returns else "void"
        if name is not None:
            self._exported[name] = len(self._definitions)
            self._definitions.append(f"define {result} {name}{body}")
            return name
        if (result, body) not in self._shared:
            name = self._shared[result, body] = f"@f.{len(self._definitions)}"
            self._definitions.append(f"define internal {result} {name}{body}")
        return self._shared[result, body]

    def imports(self) -> list[str]:
        """The symbols that it uses and does not define, LLVM's intrinsics aside."""
        names = (name[1:] for name in self._declarations if name not in self._exported)
        return [name for name in names if not name.startswith("llvm.")]

    def internalise(self) -> None:
        """Makes the functions that are exported so far private."""
        for at in self._exported.values():
            self._definitions[at] = self._definitions[at].replace("define", "define internal", 1)

    def mark_kernel(self, symbol: Symbol) -> None:
        """Makes an exported function one that a GPU's driver can launch."""
        at = self._exported[symbol.text]
        self._definitions[at] = self._definitions[at].replace("define", "define ptx_kernel", 1)

    def text(self) -> str:
        imported = (line for name, line in self._declarations.items() if name not in self._exported)
        return "\n".join([*self._definitions, *imported, BRANCH_WEIGHTS])


def _global_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"{name!r} is not a C identifier")
    return f"@{name}"
