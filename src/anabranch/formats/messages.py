"""From a file to its protobuf message, or to an error that says what is wrong with the file."""

import re
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from anabranch.formats.schema import new_message
from anabranch.ir import limits
from anabranch.ir.errors import GraphError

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
        first_word = _FIRST_WORD.match(text)
        assert first_word is not None
        return parse_text(text, _KIND_BY_FIRST_WORD.get(first_word[1], "GraphDef"), path)
    if content.startswith(b"\x08") or path.name == "saved_model.pb":
        return parse_binary(content, "SavedModel", str(path))
    return parse_binary(content, "MetaGraphDef" if _is_meta(content) else "GraphDef", str(path))


def _is_meta(content: bytes) -> bool:
    """Whether field 2 is a graph. In a GraphDef, field 1 comes first and holds a name and an op."""
    try:
        tag, position = read_varint(content, 0)
        length, position = read_varint(content, position)
        first = new_message("NodeDef").FromString(content[position : position + length])
        if tag == 0x0A and first.name and first.op.isidentifier():
            return False
    except (IndexError, DecodeError):
        pass
    try:
        nodes = new_message("MetaGraphDef").FromString(content).graph_def.node
    except DecodeError:
        return False
    return bool(nodes) and bool(nodes[0].op.isidentifier())


def parse_binary(content: bytes, kind: str, where: str) -> Any:
    try:
        return new_message(kind).FromString(content)
    except DecodeError:
        raise GraphError(f"{where} {_binary_fault(content, kind)}") from None


def read_varint(content: bytes, position: int) -> tuple[int, int]:
    """The number that starts here, and the position after it. IndexError if it does not end."""
    value = 0
    for count, byte in enumerate(content[position : position + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise IndexError(position)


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
        return re.sub(r"\r\n?", "\n", content.decode("utf-8-sig"))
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
