"""What a C library and a GPU kernel share: calling a lowered program without Python's entry."""

from collections.abc import Iterator, Sequence

from anabranch.backends.llvm.emit.emitter import BOOL, I64, PTR, Function, Module, Val
from anabranch.backends.llvm.lower.expressions import count
from anabranch.backends.llvm.lower.slots import SIZES, boxed_words
from anabranch.backends.llvm.runtime.entry import PARAMETER_WORDS
from anabranch.backends.llvm.runtime.layout import ROUTINES, Context
from anabranch.ir.types import TensorType


def unknown_axes(type_: TensorType) -> list[int]:
    return [axis for axis, size in enumerate(type_.known_shape) if size is None]


def define_routines(module: Module) -> None:
    """Gives the module its own copy of each routine of the runtime that it calls."""
    routines = {routine.name: routine for routine in ROUTINES}
    while missing := [routines[name] for name in module.imports() if name in routines]:
        for routine in missing:
            routine.define(module)


def note_first_failure(module: Module) -> None:
    """Defines the hook for reports. A failure at site n leaves the code n + 1 in the context."""
    name, attributes = module.target.hooks.report, ["cold", "noinline"]
    f = module.function(BOOL, [PTR, I64, PTR], name=name, attributes=attributes)
    with f.if_(Context.CANCELLED.get(f.params[0]) == 0):
        Context.CANCELLED.set(f.params[0], f.params[1] + 1)
    f.ret(True)
    f.finish()


class ArgumentFrame:
    """The words through which a program gets its arguments and gives its results."""

    def __init__(
        self, f: Function, params: Sequence[TensorType], results: Sequence[TensorType]
    ) -> None:
        self.f, self.results, self.first_result = f, results, PARAMETER_WORDS * len(params)
        self.words = f.alloca(I64, self.first_result + sum(map(boxed_words, results)) + 1)

    def add_parameters(self, types: Sequence[TensorType]) -> list[Val]:
        """The first arguments become the function's: a pointer, then its unknown sizes.

        Gives those sizes.
        """
        f, given = self.f, []
        for number, type_ in enumerate(types):
            sizes = f.alloca(I64, type_.rank + 1)
            self.set_data(number, f.add_param(PTR))
            f.store(self.words, sizes, PARAMETER_WORDS * number + 1)
            for axis in unknown_axes(type_):
                given.append(f.add_param(I64))
                f.store(sizes, given[-1], axis)
        return given

    def set_data(self, number: int, data: Val) -> None:
        self.f.store(self.words, data, PARAMETER_WORDS * number)

    def each_result(self) -> Iterator[tuple[Val, Val]]:
        """The words of each result, and its size in bytes."""
        f, words = self.f, self.f.offset(self.words, self.first_result, I64)
        for type_ in self.results:
            known = enumerate(type_.known_shape)
            shape = [SIZES.get(words, axis) if size is None else size for axis, size in known]
            yield words, f.value(I64, count(shape) * type_.dtype.itemsize)
            words = f.offset(words, boxed_words(type_), I64)
