"""What the graph's passes need to know of an op, beyond its signature."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from anabranch.dataflow.evaluation import Run
from anabranch.dataflow.nodes import Node
from anabranch.importers.tensorflow.files.records import Model
from anabranch.importers.tensorflow.ops.registry import Function, op

# For each op declared here, its fields of `Operation`. These ops may take more than numbers.
# A `slot` is given as a function of the node's name and attributes.
TRAITS: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Site:
    """An op gets one if it asks for the context `site`."""

    run: Run
    node: Node
    model: Model


def state_op(
    names: str,
    signature: str,
    *,
    ignores: str = "",
    context: str = "",
    like: Callable[..., Any] | None = None,
    **traits: Any,
) -> Callable[[Function], Function]:
    TRAITS.update(dict.fromkeys(names.split(), traits))
    return op(names, signature, ignores=ignores, context=context, like=like)
