"""From a file to its protobuf message, or to an error that says what is wrong with the file."""

import io
import re
from itertools import islice
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from anabranch.importers.tensorflow.files.schema import new_message
from anabranch.importers.tensorflow.files.wire import entries, limit_nodes, read_varint
from anabranch.support import limits
from anabranch.support.errors import GraphError

_LOOKALIKES = {
    rb"\x89HDF": "a Keras HDF5 file. Export it from Keras as a SavedModel",
    rb"PK\x03\x04": "a zip archive. Unpack it, or export a Keras model as a SavedModel",
    rb"\x1f\x8b": "compressed with gzip. Unpack it",
    rb"....TFL3": "a TensorFlow Lite file. Use the model that it was converted from",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the model with `git lfs pull`",
    rb"\xff\xfe|\xfe\xff": "text in UTF-16. Save it as UTF-8",
}
# Every binary node has the byte 0x12 before its op.
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19]")
_FIRST_WORD = re.compile(r"(?:\s|#[^\n]*+)*+(\w*)")
_KIND_BY_FIRST_WORD = {
    "saved_model_schema_version": "SavedModel",
    "meta_graphs": "SavedModel",
    "meta_info_def": "MetaGraphDef",
    "graph_def": "MetaGraphDef",
}
_BRACES_OR_SKIPPED = re.compile(r"""[{}]|#.*|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?""")
# The second form is an item of a list, as in `node: [{...}, {...}]`.
_TEXT_NODE = re.compile(r"node(?:_def)?[\s:]*+[{<]|[}>]\s*+,\s*+[{<]")
_LEADING_ENTRIES = 8
_LONGEST_QUOTE = 200


def read_file(path: Path) -> bytes:
    size = path.stat().st_size
    if not path.is_file():
        raise GraphError(f"{path} is not a regular file")
    limits.enforce("FILE_BYTES", size, f"{path} has {size:,} bytes")
    return path.read_bytes()


def read_message(path: Path) -> Any:
    """A GraphDef, MetaGraphDef or SavedModel, binary or text, whatever the file is called."""
    content = read_file(path)
    for start, what in _LOOKALIKES.items():
        if re.match(start, content, re.DOTALL):
            raise GraphError(f"{path} is not a TensorFlow graph: it is {what}.")
    if not _CONTROL_BYTE.search(content):
        text = decode_text(content, path)
        count = sum(1 for _ in islice(_TEXT_NODE.finditer(text), limits.limit("NODES") + 1))
        limits.enforce("NODES", count, f"{path} has at least {count:,} nodes")
        first_word = _FIRST_WORD.match(text)
        assert first_word is not None
        return parse_text(text, _KIND_BY_FIRST_WORD.get(first_word[1], "GraphDef"), path)
    if _is_onnx(content):
        raise GraphError(
            f"{path} is not a TensorFlow graph: it is an ONNX model, which anabranch writes but"
            " does not read."
        )
    kind = "SavedModel" if path.name == "saved_model.pb" else _binary_kind(content)
    limit_nodes(content, new_message(kind).DESCRIPTOR, str(path))
    return parse_binary(content, kind, str(path))


def _is_onnx(content: bytes) -> bool:
    """It starts with a number, as a SavedModel does, but has its graph in field 7."""
    leading = islice(entries(content, 0, len(content)), _LEADING_ENTRIES)
    return content.startswith(b"\x08") and any(number == 7 for number, _, _ in leading)


def _binary_kind(content: bytes) -> str:
    """Field 1 of a GraphDef is a node. So is field 1 of field 2 of a MetaGraphDef."""

    def first(number: int, start: int, end: int) -> tuple[int, int]:
        leading = islice(entries(content, start, end), _LEADING_ENTRIES)
        return next(((a, b) for found, a, b in leading if found == number), (0, 0))

    def has_a_node(start: int, end: int) -> bool:
        node = first(1, start, end)
        name, op = (content[slice(*first(number, *node))] for number in (1, 2))
        return bool(name) and op.decode("latin-1").isidentifier()

    if content.startswith(b"\x08"):
        return "SavedModel"
    is_meta = not has_a_node(0, len(content)) and has_a_node(*first(2, 0, len(content)))
    return "MetaGraphDef" if is_meta else "GraphDef"


def parse_binary(content: bytes, kind: str, where: str) -> Any:
    try:
        return new_message(kind).FromString(content)
    except DecodeError:
        raise GraphError(f"{where} {_binary_fault(content, kind)}") from None


def _binary_fault(content: bytes, kind: str) -> str:
    """Finds the first top-level field that does not parse."""
    start = 0
    while start < len(content):
        try:
            tag, end = read_varint(content, start)
            length, end = read_varint(content, end)
        except IndexError:
            tag, length, end = 0x0A, 1, len(content)
        if tag % 8 == 2:
            end += length
        if end > len(content) and tag < 0x40:
            return (
                f"ends early, at byte {len(content)}, inside the entry that starts at byte {start}."
                " It may have been cut short while being copied."
            )
        try:
            new_message(kind).FromString(content[start:end])
        except DecodeError:
            break
        start = end
    return f"is damaged, or is not a TensorFlow file: the entry at byte {start} does not parse"


def decode_text(content: bytes, path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise GraphError(f"{path}, line {line}: the text is not UTF-8. Save it as UTF-8.") from None


def parse_text(text: str, kind: str, path: Path) -> Any:
    message = new_message(kind)
    try:
        # Only GraphDef, which people edit by hand, is declared in full.
        return text_format.Parse(text, message, allow_unknown_field=kind != "GraphDef")
    except RecursionError:
        raise GraphError(f"{path}: its braces nest too deeply") from None
    except (text_format.Error, ValueError, TypeError, OverflowError) as error:
        raise GraphError(f"{path}{_text_fault(text, error)}") from None


def _text_fault(text: str, error: Exception) -> str:
    # The parser's message quotes the whole line, which may hold megabytes of weights.
    reason = re.sub(r"^\d+:\d+ : ", "", str(error)).replace('"anabranch.', '"')
    if len(reason) > _LONGEST_QUOTE:
        reason = f"{reason[: _LONGEST_QUOTE // 2]} ... {reason[-_LONGEST_QUOTE // 2 :]}"
    line = error.GetLine() if isinstance(error, text_format.ParseError) else None
    fault = f", line {line}: {reason}" if line else f": {reason}"
    opened: list[int] = []
    for token in _BRACES_OR_SKIPPED.finditer(text):
        if token[0] == "{":
            opened.append(token.start())
        elif token[0] == "}" and opened:
            opened.pop()
    if opened:
        unclosed = text.count("\n", 0, opened[-1]) + 1
        fault += (
            f"\nThe file ends early, or lacks a '}}': the brace on line {unclosed} is unclosed."
        )
    return fault
