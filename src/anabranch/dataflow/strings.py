"""Strings, which stay out of the IR: a tensor of strings is one of their numbers in a pool.

Equal strings have equal numbers, and the empty one has 0. So the ops that move or compare elements,
and lists, branches and loops, need nothing new, and a new string compiles nothing. An op that looks
inside a string is a callback.

A program has one pool for its constants, and each of its runs has a further one on top of that.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import starmap
from typing import Any

import numpy as np

from anabranch.arrays.callbacks import stage_callback
from anabranch.arrays.devices import placed_on
from anabranch.dataflow.resources import Resources
from anabranch.ir.primitive import locate
from anabranch.ir.types import INT64, TensorType
from anabranch.support.errors import Error, execution_error
from anabranch.support.limits import enforce, limit
from anabranch.tracing.scopes import context, is_tracing
from anabranch.tracing.shapes import reshape_to, sizes
from anabranch.tracing.tensor import Tensor, from_array, known_value

Array = np.ndarray[Any, Any]

STRING: np.dtype[Any] = np.dtype(object)
BYTES_FOR_EACH = 100  # what Python spends on a string of a pool, besides its content


def is_string(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype == STRING


def strings(items: Any, shape: Any = -1) -> Array:
    found = np.fromiter(items, STRING)
    return found if shape in (-1, found.shape) else found.reshape(shape)


def expect_room(count: int) -> None:
    """Refuses to make strings of this many bytes, if that is past the limit."""
    if count > limit("STRING_BYTES"):  # the message costs more than the test
        enforce("STRING_BYTES", count, f"the strings need at least {count:,} bytes")


class StringPool:
    def __init__(self, base: "StringPool | None" = None) -> None:
        """`base` may not grow while this one is in use."""
        self._base_numbers: dict[bytes, int] = base._numbers if base else {}
        self._base_texts: list[bytes] = base._texts if base else []
        # It also remembers what it has found in the base, so that one look is enough.
        self._numbers: dict[bytes, int] = {b"": 0}
        self._texts: list[bytes] = [] if base else [b""]
        self._first, self._bytes = len(self._base_texts), 0

    def encode(self, array: Array) -> Array:
        texts = array.ravel().tolist()
        try:
            numbers = np.fromiter(map(self._numbers.__getitem__, texts), INT64, len(texts))
        except KeyError:
            numbers = np.fromiter(self._admit(texts), INT64, len(texts))
        return numbers if array.ndim == 1 else numbers.reshape(array.shape)

    def _admit(self, given: list[bytes]) -> list[int]:
        """The numbers of strings, some of which are new."""
        numbers, texts = [], self._texts
        in_base, own, before = self._base_numbers.get, self._numbers, len(texts)
        for text in given:
            if (number := own.get(text)) is None:
                if (number := in_base(text)) is None:
                    number = self._first + len(texts)
                    texts.append(text)
                own[text] = number
            numbers.append(number)
        if len(texts) > before:
            self._bytes += sum(map(len, texts[before:])) + BYTES_FOR_EACH * (len(texts) - before)
            expect_room(self._bytes)
        return numbers

    def decode(self, numbers: Array) -> Array:
        base, own, first = self._base_texts, self._texts, self._first
        found = [base[at] if at < first else own[at - first] for at in numbers.ravel().tolist()]
        return strings(found, numbers.shape)


class Host:
    """What one traced program, or one interpreted run, keeps outside the IR."""

    def __init__(self, resources: Resources | None = None, *, is_embedded: bool = True) -> None:
        """One that `is_embedded` serves a function of the user's, and not `Session.run`."""
        self.is_embedded = is_embedded
        self.resources = Resources() if resources is None else resources
        self.constants = StringPool()
        self.token: Tensor | None = None  # tells the callbacks of a run which pool is theirs
        self.readers: set[Callable[..., Any]] = set()  # the callbacks that change nothing
        self._pools: dict[int, StringPool] = {}

    @contextmanager
    def running(self) -> Iterator[tuple[Array, StringPool]]:
        """The token and the pool for one run of the program."""
        pool = StringPool(self.constants)
        self._pools[id(pool)] = pool
        try:
            yield np.array(id(pool), INT64), pool
        finally:
            del self._pools[id(pool)]

    def stage_token(self) -> None:
        """For a program that others run. A thread's pool lasts until it runs the program again."""

        def begin() -> list[int]:
            self._pools[threading.get_ident()] = StringPool(self.constants)
            return [threading.get_ident()]

        with placed_on(None):
            [self.token] = stage_callback(begin, [], [TensorType(INT64, ())], "an op on strings")

    def numbers(self, array: Array) -> Array:
        return self.constants.encode(array) if is_string(array.dtype) else array

    def constant(self, array: Array) -> Tensor:
        return from_array(self.numbers(array))

    def known(self, x: Tensor, dtype: Any) -> Array | None:
        value = known_value(x)
        return self.constants.decode(value) if value is not None and is_string(dtype) else value

    def call(
        self,
        function: Callable[..., Sequence[Any]],
        inputs: Sequence[tuple[Tensor, Any]],
        results: Sequence[tuple[Sequence[Any], Any]],
        is_pure: bool = True,
    ) -> list[Tensor]:
        """Calls `function` on arrays. It has the dtype of each input and the shape of each result.

        A size is a number, a tensor, or None if only the call can tell. Only a function without
        results may change anything.
        """
        origin = context.origin or ""
        texts_taken = [at for at, (_, dtype) in enumerate(inputs) if is_string(dtype)]
        texts_given = [at for at, (_, dtype) in enumerate(results) if is_string(dtype)]
        given = [dtype for _, dtype in results]

        def on_arrays(pool: StringPool, arrays: Sequence[Array]) -> list[Array]:
            taken = list(arrays)
            for at in texts_taken:
                taken[at] = pool.decode(taken[at])
            found = [*starmap(np.asarray, zip(function(*taken), given, strict=True))]
            for at in texts_given:
                found[at] = pool.encode(found[at])
            return found

        def callback(token: Array, *arrays: Array) -> list[Array]:
            try:
                return on_arrays(self._pools.get(int(token)) or StringPool(self.constants), arrays)
            except (Error, ValueError, IndexError, TypeError, ArithmeticError) as error:
                kind = type(error) if isinstance(error, Error) else execution_error(ValueError)
                raise kind(locate(str(error), origin)) from error

        known: list[Any] = [known_value(x) for x, _ in inputs]
        if not is_tracing() or (is_pure and all(x is not None for x in known)):
            return [from_array(np.array(x, order="C")) for x in on_arrays(self.constants, known)]
        types = [
            TensorType(
                INT64 if is_string(dtype) else dtype,
                tuple(size if isinstance(size, int) else None for size in shape),
            )
            for shape, dtype in results
        ]
        if results:
            self.readers.add(callback)
        token = from_array(np.zeros((), INT64)) if self.token is None else self.token
        with placed_on(None):
            staged = stage_callback(callback, [token, *(x for x, _ in inputs)], types, origin)
        return [_with_sizes(x, shape) for x, (shape, _) in zip(staged, results, strict=True)]


def _with_sizes(x: Tensor, shape: Sequence[Any]) -> Tensor:
    pairs = zip(sizes(x), shape, strict=True)
    return reshape_to(x, [found if size is None else size for found, size in pairs])
