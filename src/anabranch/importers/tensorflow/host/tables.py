"""Lookup tables and variables of strings. They belong to a session, and live on the host.

A table that can no longer change is compiled in. Integer keys become sorted constants, and strings
index a constant by their numbers in the pool.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from anabranch import arrays as xp
from anabranch.arrays.gathering import gather
from anabranch.dataflow.strings import STRING, Array, Host, is_string, strings
from anabranch.dataflow.values import Handle
from anabranch.importers.tensorflow.files.records import Shape, is_complete, resource_key
from anabranch.importers.tensorflow.host.declaring import raw, single, string_form
from anabranch.importers.tensorflow.host.formats import to_number
from anabranch.importers.tensorflow.ops.common import expect
from anabranch.importers.tensorflow.ops.indexing import gather_along
from anabranch.importers.tensorflow.state.declaring import Site, state_op
from anabranch.ir.types import INT64, is_integer
from anabranch.support.errors import UnsupportedError
from anabranch.tracing.scopes import is_tracing
from anabranch.tracing.shapes import sizes
from anabranch.tracing.tensor import Tensor, from_array

_WHOLE_LINE, _LINE_NUMBER = -2, -1
_MOST_COMPILED_STRINGS = 2**15  # each program would copy more of them too slowly into its pool


@dataclass(eq=False)
class Table(Handle):
    name: str
    key_dtype: Any
    value_dtype: Any
    value_shape: tuple[int, ...]
    is_mutable: bool
    entries: dict[Any, Any] | None = None  # None until it is initialised
    reserved: list[Any] = field(default_factory=list)  # the keys of a dense table's empty places

    def contents(self) -> dict[Any, Any]:
        if self.entries is None:
            raise ValueError(f"the table {self.name!r} is not initialized. Run its initializer.")
        return self.entries

    def pairs(self, keys: Array, values: Array) -> list[tuple[Any, Any]]:
        self.expect_types(keys.dtype, values.dtype)
        rows = values.reshape(keys.size, *self.value_shape).tolist()
        return list(zip(keys.ravel().tolist(), rows, strict=True))

    def expect_types(self, keys: Any, values: Any) -> None:
        fits = (keys, values) == (self.key_dtype, self.value_dtype)
        expect(fits, f"the table {self.name!r} does not map {keys} to {values}")

    def fill(self, keys: Array, values: Array) -> None:
        pairs = self.pairs(keys, values)
        entries = {key: value for key, value in pairs if key not in self.reserved}
        if not self.is_mutable:
            if twice := [key for key, value in pairs if entries[key] not in (value,)]:
                raise ValueError(f"the table {self.name!r} has two values for {twice[0]!r}")
            expect(self.entries in (None, entries), f"{self.name!r} is initialized already")
        self.entries = entries

    def restorer(self, keys: Array) -> Callable[[], None]:
        """A function that gives these keys the values that they have now, or none."""
        entries = self.contents()
        before = {key: entries.get(key) for key in keys.ravel().tolist()}

        def restore() -> None:
            for key, value in before.items():
                if value is None:
                    entries.pop(key, None)
                else:
                    entries[key] = value

        return restore

    def arrays(self, items: Sequence[tuple[Any, Any]]) -> tuple[Array, Array]:
        values = np.array([value for _, value in items], self.value_dtype)
        keys = np.array([key for key, _ in items], self.key_dtype)
        return keys, values.reshape(len(items), *self.value_shape)


def _resource(site: Site, make: Callable[[], Any]) -> Any:
    key, resources = (
        resource_key(site.node.operation.record, site.node.origin),
        site.run.host.resources,
    )
    return resources.get(key) or resources.setdefault(key, make())


def _versions(name: str, signature: str, **options: Any) -> Callable[[Any], Any]:
    """Declares both versions of an op. The first spells its handle as a string."""

    def declare(function: Any) -> Any:
        for suffix, handle in ("", "ref string"), ("V2", "resource"):
            typed = signature.replace("HANDLE", f"table_handle: {handle}")
            state_op(name + suffix, typed, context="site", on_host=True, **options)(function)
        return function

    return declare


def _create(site: Site, *keys: Tensor, is_mutable: bool = True, **attrs: Any) -> Table:
    types, shape = (attrs["key_dtype"], attrs["value_dtype"]), attrs.get("value_shape", ())
    is_typed = all(isinstance(x, np.dtype) for x in types)
    expect(is_typed and isinstance(shape, tuple) and is_complete(shape), "its type is not complete")
    reserved: list[Any] = [site.run.host.known(key, types[0]) for key in keys]
    if any(key is None or key.ndim for key in reserved):
        raise UnsupportedError("a dense table's empty key must be a constant scalar")

    def make() -> Table:
        table = Table(site.node.origin, *types, shape, is_mutable, {} if is_mutable else None)
        table.reserved = [key.item() for key in reserved]
        if site.node.origin in site.model.tables:
            table.fill(*site.model.tables[site.node.origin])
        return table

    return _resource(site, make)


_NAMING = "container shared_name use_node_name_sharing"


@_versions("HashTable", "-> HANDLE", ignores=_NAMING)
@state_op("AnonymousHashTable", "-> table_handle: resource", context="site", on_host=True)
def fixed_table(*, site: Site, key_dtype: Any, value_dtype: Any) -> Table:
    return _create(site, is_mutable=False, key_dtype=key_dtype, value_dtype=value_dtype)


@_versions("MutableHashTable", "-> HANDLE", ignores=_NAMING)
@_versions("MutableHashTableOfTensors", "-> HANDLE", ignores=_NAMING)
@state_op(
    "MutableDenseHashTableV2",
    "empty_key: key_dtype, deleted_key: key_dtype -> table_handle: resource",
    context="site",
    ignores=f"{_NAMING} initial_num_buckets max_load_factor",
    on_host=True,
)
def mutable_table(
    *keys: Tensor, site: Site, key_dtype: Any, value_dtype: Any, value_shape: Shape = ()
) -> Table:
    return _create(
        site, *keys, key_dtype=key_dtype, value_dtype=value_dtype, value_shape=value_shape
    )


def _call(site: Site, function: Any, inputs: Sequence[Tensor], shapes: Any = ()) -> list[Tensor]:
    """Calls `function` with the inputs that follow the handle."""
    node, typed = site.node, []
    for x, edge in zip(inputs, node.inputs[1:], strict=False):
        typed.append((x, STRING if is_string(edge.dtype) else x.dtype))
    results = [(shape, x.dtype) for shape, x in zip(shapes, node.outputs, strict=False)]
    return site.run.host.call(lambda *xs: function(*xs) or [], typed, results, is_pure=False)


def _undoable(site: Site, owner: Any, name: str, replace: Any) -> Callable[..., None]:
    """`replace`, which gives an attribute of `owner` a new value, in a form that a run can undo."""

    def call(*arrays: Array) -> None:
        resources.before_change(partial(setattr, owner, name, getattr(owner, name)))
        replace(*arrays)

    resources = site.run.host.resources
    return call


def _table(handle: Any, to_change: bool = False) -> Table:
    expect(isinstance(handle, Table), "the first input is not the handle of a table")
    expect(handle.is_mutable or not to_change, f"the table {handle.name!r} cannot be changed")
    return handle


def _find_by_number(host: Host, table: Table, keys: Tensor, default: Tensor) -> Tensor:
    """The last place stands for all strings that join the pool later, none of which is a key."""
    numbers, values = map(host.numbers, table.arrays(list(table.contents().items())))
    is_key, by_number = (np.zeros(numbers.max() + 2, dtype) for dtype in (bool, values.dtype))
    is_key[numbers], by_number[numbers] = True, values
    at = [xp.minimum(keys, len(is_key) - 1)]
    is_found, found = gather(from_array(is_key), at), gather(from_array(by_number), at)
    return xp.where(is_found, found, xp.broadcast_to(default, sizes(keys)))


@_versions("LookupTableFind", "HANDLE, keys: Tin, default_value: Tout -> values: Tout")
def find(handle: Any, keys: Tensor, default: Tensor, *, site: Site, Tin: Any, Tout: Any) -> Tensor:
    table = _table(handle)
    table.expect_types(Tin, Tout)
    fixed = table.entries if is_tracing() and not table.is_mutable else None
    if fixed and is_string(Tin) and len(fixed) <= _MOST_COMPILED_STRINGS:
        return _find_by_number(site.run.host, table, keys, default)
    if fixed and is_integer(Tin):
        known, values = map(site.run.host.constant, table.arrays(sorted(fixed.items())))
        at = xp.minimum(xp.searchsorted(known, keys), len(fixed) - 1)
        return xp.where(known[at] == keys, values[at], xp.broadcast_to(default, sizes(keys)))

    def look_up(keys: Array, default: Array) -> list[Array]:
        shape = (*keys.shape, *table.value_shape)
        if default.ndim or table.value_shape:
            others = np.broadcast_to(default, shape).reshape(keys.size, *table.value_shape).tolist()
        else:
            others = repeat(default.item())
        found = list(map(table.contents().get, keys.ravel().tolist(), others))
        return [np.array(found, Tout).reshape(shape)]

    return _call(site, look_up, [keys, default], [(*sizes(keys), *table.value_shape)])[0]


@_versions("LookupTableSize", "HANDLE -> size: int64")
def size(handle: Any, *, site: Site) -> Tensor:
    table = _table(handle)
    if not table.is_mutable and table.entries is not None:
        return xp.asarray(len(table.entries), dtype=INT64)
    return _call(site, lambda: [len(table.entries or ())], [], [()])[0]


@_versions("LookupTableExport", "HANDLE -> keys: Tkeys, values: Tvalues")
def export(handle: Any, *, site: Site, Tkeys: Any, Tvalues: Any) -> list[Tensor]:
    table = _table(handle)
    table.expect_types(Tkeys, Tvalues)
    if table.reserved:
        raise UnsupportedError("the export of a dense table is not implemented")
    shapes = [(None,), (None, *table.value_shape)]
    return _call(site, lambda: table.arrays(list(table.contents().items())), [], shapes)


@_versions("LookupTableImport", "HANDLE, keys: Tin, values: Tout ->", has_effects=True)
@_versions("InitializeTable", "HANDLE, keys: Tkey, values: Tval ->", has_effects=True)
def initialize(handle: Any, keys: Tensor, values: Tensor, *, site: Site) -> None:
    _call(site, _undoable(site, _table(handle), "entries", handle.fill), [keys, values])


@_versions("LookupTableInsert", "HANDLE, keys: Tin, values: Tout ->", has_effects=True)
def insert(handle: Any, keys: Tensor, values: Tensor, *, site: Site) -> None:
    table = _table(handle, to_change=True)

    def add(keys: Array, values: Array) -> None:
        pairs = table.pairs(keys, values)
        site.run.host.resources.before_change(table.restorer(keys))
        table.contents().update(pairs)

    _call(site, add, [keys, values])


@state_op(
    "LookupTableRemoveV2",
    "table_handle: resource, keys: Tin ->",
    context="site",
    has_effects=True,
    on_host=True,
)
def remove(handle: Any, keys: Tensor, *, site: Site) -> None:
    table = _table(handle, to_change=True)

    def drop(keys: Array) -> None:
        site.run.host.resources.before_change(table.restorer(keys))
        for key in keys.ravel().tolist():
            table.contents().pop(key, None)

    _call(site, drop, [keys])


@_versions("InitializeTableFromTextFile", "HANDLE, filename: string ->", has_effects=True)
def initialize_from_file(
    handle: Any,
    filename: Tensor,
    *,
    site: Site,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: str = "\t",
    offset: int = 0,
) -> None:
    table, read_asset = _table(handle), site.model.read_asset
    if read_asset is None:
        raise UnsupportedError(
            "files are read only from the assets of a SavedModel. Export the model as one, or feed"
            " the results of its lookups."
        )

    def column(lines: list[bytes], index: int, dtype: Any) -> Array:
        if index == _LINE_NUMBER:
            return np.arange(len(lines)) + offset
        if index != _WHOLE_LINE:
            rows = [line.split(raw(delimiter)) for line in lines]
            expect(all(0 <= index < len(row) for row in rows), f"a line lacks the column {index}")
            lines = [row[index] for row in rows]
        if is_string(dtype):
            return strings(lines)
        return to_number(strings(lines), out_type=dtype) + dtype.type(offset * is_integer(dtype))

    def read(filename: Array) -> None:
        name = single(filename, "filename").decode(errors="replace")
        lines = read_asset(name).replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
        expect(len(lines) >= vocab_size, f"{name} has {len(lines)} lines, not {vocab_size}")
        lines = lines if vocab_size < 0 else lines[:vocab_size]
        expect(all(lines), f"{name} has an empty line")
        keys = column(lines, key_index, table.key_dtype)
        table.fill(keys, column(lines, value_index, table.value_dtype))

    _call(site, _undoable(site, table, "entries", read), [filename])


@dataclass(eq=False)
class StringVariable(Handle):
    name: str
    shape: Shape
    value: Array | None

    def read(self) -> list[Array]:
        if self.value is None:
            raise ValueError(f"the variable {self.name!r} is not initialized")
        return [self.value]


def _variable(handle: Any) -> StringVariable:
    expect(isinstance(handle, StringVariable), "the first input is not a variable of strings")
    return handle


@string_form("VarHandleOp", context="site")
def string_variable(*, site: Site, shape: Shape, **_: Any) -> StringVariable:
    name = site.node.origin
    return _resource(site, lambda: StringVariable(name, shape, site.model.variables.get(name)))


@string_form("ReadVariableOp", context="site")
def read_strings(handle: Any, *, site: Site, **_: Any) -> Tensor:
    variable = _variable(handle)
    shape = variable.shape if variable.value is None else [None] * variable.value.ndim
    if not isinstance(shape, tuple | list):
        raise UnsupportedError(f"the rank of the variable {variable.name!r} is unknown")
    return _call(site, variable.read, [], [variable.shape or shape])[0]


@string_form("ResourceGather", context="site")
def gather_strings(
    handle: Any, indices: Tensor, *, site: Site, batch_dims: int, **_: Any
) -> Tensor:
    axis = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    return gather_along(read_strings(handle, site=site), indices, axis, batch_dims=batch_dims)


@string_form("AssignVariableOp", context="site", has_effects=True)
def assign_strings(handle: Any, value: Tensor, *, site: Site, **_: Any) -> None:
    variable = _variable(handle)
    _call(site, _undoable(site, variable, "value", partial(setattr, variable, "value")), [value])
