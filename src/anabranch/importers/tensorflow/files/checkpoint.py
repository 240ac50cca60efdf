"""Reading TensorFlow's checkpoints ("tensor bundles").

`PREFIX.index` is a LevelDB table from each tensor's name to its type, shape, checksum and place in
one of the shards `PREFIX.data-00000-of-00002`. A tensor that was saved in slices lists them, and
each slice has an entry of its own. Everything that is read is checked against its checksum.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from anabranch.dataflow.strings import STRING, strings
from anabranch.importers.tensorflow.files.attributes import array_from_bytes, array_type
from anabranch.importers.tensorflow.files.crc32c import masked_crc32c
from anabranch.importers.tensorflow.files.messages import parse_binary, read_file
from anabranch.importers.tensorflow.files.wire import read_varint
from anabranch.support.errors import GraphError, UnsupportedError
from anabranch.support.limits import enforce

_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_SNAPPY = 1
WHOLE_AXIS = -1
# Keys share prefixes, which without a bound could expand to the square of the file's size.
_LONGEST_SHARED_PREFIX = 4096


class Checkpoint:
    """The tensors under a prefix. `locate` turns a file's path into one that may be read."""

    def __init__(self, prefix: Path, locate: Callable[[Path], Path]) -> None:
        self._prefix = prefix
        self._locate = locate
        self.index = Path(f"{prefix}.index")
        self._entries = _read_table(locate(self.index))
        if b"" not in self._entries:
            raise GraphError(f"{self.index} is damaged: it has no header")
        header = parse_binary(self._entries[b""], "BundleHeader", f"the header of {self.index}")
        if header.endianness:
            raise UnsupportedError(f"{self.index} was written on a big-endian machine")
        self._shards: int = header.num_shards
        self._bytes_read: Counter[int] = Counter()
        self._tensors: dict[bytes, np.ndarray] = {}

    def __contains__(self, key: bytes) -> bool:
        return key in self._entries

    def tensor(self, key: bytes) -> np.ndarray:
        if key not in self._tensors:
            where = f"{self.index}, tensor {key.decode(errors='replace')!r}"
            entry = self._entry(key, where)
            whole = self._join(key, entry, where) if entry.slices else self._read(entry, where)
            self._tensors[key] = whole
        return self._tensors[key]

    def _entry(self, key: bytes, where: str) -> Any:
        if key not in self._entries:
            raise GraphError(f"{where}: the model needs it, but the checkpoint lacks it")
        return parse_binary(self._entries[key], "BundleEntry", where)

    def _read(self, entry: Any, where: str) -> np.ndarray:
        dtype, shape = array_type(entry.dtype, entry.shape, where)
        path = self._locate(Path(f"{self._prefix}.data-{entry.shard_id:05}-of-{self._shards:05}"))
        available = path.stat().st_size
        if entry.offset < 0 or entry.size < 0:
            raise GraphError(f"{where}: its offset or size is negative")
        if entry.offset + entry.size > available:
            raise GraphError(
                f"{where}: {path.name} ends early, at byte {available},"
                f" and the tensor reaches byte {entry.offset + entry.size}"
            )
        # Otherwise a small file could fill the memory with many copies of the same bytes.
        self._bytes_read[entry.shard_id] += entry.size
        if self._bytes_read[entry.shard_id] > available:
            raise GraphError(f"{where}: it overlaps another tensor in {path.name}")
        with path.open("rb") as shard:
            shard.seek(entry.offset)
            content = shard.read(entry.size)
        texts = None
        if dtype == STRING:
            texts, content = _strings(content, math.prod(shape), where)
        if masked_crc32c(content) != entry.crc32c:
            raise GraphError(f"{where}: its checksum does not match, so {path.name} is damaged")
        return (
            array_from_bytes(content, dtype, shape, where)
            if texts is None
            else strings(texts, shape)
        )

    def _join(self, key: bytes, entry: Any, where: str) -> np.ndarray:
        dtype, shape = array_type(entry.dtype, entry.shape, where)
        pieces = []
        for part in entry.slices:
            extents = [
                (extent.start, extent.length if extent.HasField("length") else WHOLE_AXIS)
                for extent in part.extent
            ]
            piece = self._read(self._entry(_slice_key(key, extents), where), where)
            pieces.append((slice_index(extents, shape, where), piece))
        misfit = GraphError(f"{where}: its slices do not make up the shape {list(shape)}")
        if sum(piece.size for _, piece in pieces) != math.prod(shape):
            raise misfit
        whole, filled = np.empty(shape, dtype), np.zeros(shape, bool)
        for index, piece in pieces:
            if (piece.dtype, piece.shape) != (dtype, whole[index].shape):
                raise misfit
            whole[index], filled[index] = piece, True
        if not filled.all():
            raise misfit
        whole.flags.writeable = False
        return whole


def _strings(content: bytes, count: int, where: str) -> tuple[list[bytes], bytes]:
    """The strings, and what their checksum is of. Their lengths come first, with a checksum."""
    lengths, position = [], 0
    with suppress(IndexError):
        for _ in range(count):
            length, position = read_varint(content, position)
            lengths.append(length)
    ends = list(accumulate(lengths, initial=position + 4))
    if len(lengths) < count or ends[-1] != len(content):
        raise GraphError(f"{where}: the lengths of its strings do not add up")
    summed = b"".join(length.to_bytes(4 if length < 2**32 else 8, "little") for length in lengths)
    return [content[start:end] for start, end in pairwise(ends)], summed + content[position:]


def slice_index(
    extents: list[tuple[int, int]], shape: tuple[int, ...], where: str
) -> tuple[Any, ...]:
    """The NumPy index for a start and a length on each axis. A length of -1 is the whole axis."""
    if len(extents) != len(shape):
        raise GraphError(f"{where}: a slice of rank {len(extents)} is taken of {list(shape)}")
    index = []
    for (start, length), size in zip(extents, shape, strict=True):
        stop = size if length == WHOLE_AXIS else start + length
        if not 0 <= start <= stop <= size:
            raise GraphError(f"{where}: the slice {start}:{stop} lies outside {list(shape)}")
        index.append(slice(start, stop))
    return (*index, ...)


def _slice_key(name: bytes, extents: list[tuple[int, int]]) -> bytes:
    """A slice's key: 0, the name, the rank and the extents, in a code that keeps their order."""
    escapes = {0x00: b"\x00\xff", 0xFF: b"\xff\x00"}
    key = b"\x00" + b"".join(escapes.get(byte, bytes([byte])) for byte in name) + b"\x00\x01"
    rank = len(extents).to_bytes(8).lstrip(b"\0")
    key += bytes([len(rank)]) + rank
    for number in (number for extent in extents for number in extent):
        # A number of n bytes starts with n one bits; a negative one is complemented throughout.
        width = max(number, ~number).bit_length() // 7 + 1
        marker = ((1 << width) - 1) << (7 * width)
        key += ((number ^ marker) % (1 << 8 * width)).to_bytes(width)
    return key


def _read_table(path: Path) -> dict[bytes, bytes]:
    content = read_file(path)
    if len(content) < _FOOTER_BYTES or not content.endswith(_TABLE_MAGIC):
        raise GraphError(f"{path} ends early, or is not the index of a checkpoint")
    entries: dict[bytes, bytes] = {}
    expanded: Counter[Path] = Counter()
    try:
        footer = content[-_FOOTER_BYTES:]
        *_, after_unused_block = _block_place(footer, 0)
        offset, size, _ = _block_place(footer, after_unused_block)
        end = 0
        for _, place in _block_entries(content, offset, size, path, expanded):
            offset, size, _ = _block_place(place, 0)
            if offset < end:
                raise IndexError(offset)
            end = offset + size
            entries.update(_block_entries(content, offset, size, path, expanded))
    except IndexError:
        raise GraphError(f"{path} is damaged: its table of tensors does not parse") from None
    return entries


def _block_place(content: bytes, position: int) -> tuple[int, int, int]:
    offset, position = read_varint(content, position)
    size, position = read_varint(content, position)
    return offset, size, position


def _block_entries(
    content: bytes, offset: int, size: int, path: Path, expanded: Counter[Path]
) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of a block, which a compression flag and a checksum follow."""
    end = offset + size
    compressed = content[end]
    stored = int.from_bytes(content[end + 1 : end + 5], "little")
    if masked_crc32c(content[offset : end + 1]) != stored:
        raise GraphError(f"{path} is damaged: the checksum at byte {end + 1} does not match")
    if compressed:
        content = _decompressed(content[offset:end], compressed, path, expanded)
        offset, end = 0, len(content)
    restarts = int.from_bytes(content[end - 4 : end], "little")
    end -= 4 * (restarts + 1)
    key, position = b"", offset
    while position < end:
        shared, position = read_varint(content, position)
        unshared, position = read_varint(content, position)
        length, position = read_varint(content, position)
        value_start = position + unshared
        if shared > min(len(key), _LONGEST_SHARED_PREFIX) or value_start + length > end:
            raise IndexError(position)
        key = key[:shared] + content[position:value_start]
        position = value_start + length
        yield key, content[value_start:position]


def _decompressed(block: bytes, method: int, path: Path, expanded: Counter[Path]) -> bytes:
    import cramjam

    if method != _SNAPPY:
        raise UnsupportedError(f"{path} is compressed by a method other than Snappy")
    expanded[path] += read_varint(block, 0)[0]
    enforce("FILE_BYTES", expanded[path], f"{path} expands to at least {expanded[path]:,} bytes")
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise GraphError(f"{path} is damaged: {error}") from None
