"""What the nodes around one say about it, where that decides how it runs."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from anabranch.importers.tensorflow.files.records import NodeRecord, source_name
from anabranch.importers.tensorflow.ops.registry import OPS
from anabranch.importers.tensorflow.state.declaring import TRAITS
from anabranch.importers.tensorflow.state.structure import STRUCTURAL

_MOST_FOLDED = 64


class Surroundings:
    """The nodes of a graph or of one function, and the tensors that it returns."""

    def __init__(self, records: Mapping[str, NodeRecord], returned: Iterable[str] = ()) -> None:
        self._records, self._returned = records, returned

    @cached_property
    def only_shown(self) -> set[str]:
        """The nodes that prints and assertions read, and nothing else does."""
        shown: set[str] = set()
        used = set(map(source_name, self._returned))
        for record in self._records.values():
            (shown if record.op in ("PrintV2", "Assert") else used).update(_sources(record))
        return shown - used

    def is_constant(self, tensor: str) -> bool:
        """Whether a few ops without state compute it from constants."""
        pending = [source_name(tensor)]
        for _ in range(_MOST_FOLDED):
            record = self._records.get(pending.pop())
            if record is None or not _folds(record.op):
                return False
            if not (pending := pending + _sources(record)):
                return True
        return False


def _sources(record: NodeRecord) -> list[str]:
    return [source_name(text) for text in record.inputs if text[0] != "^"]


def _folds(name: str) -> bool:
    if name in STRUCTURAL:
        return name in ("Const", "Identity", "Enter")
    return name in OPS and name not in TRAITS and not OPS[name].context
