"""Writes the list of ops in docs/tensorflow-ops.md from the registry.

PYTHONPATH=src python tests/importers/ops/document.py
"""

import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Literal, get_args, get_origin

from anabranch.importers.tensorflow.operations import FAMILIES
from anabranch.importers.tensorflow.ops import OPS

PAGE = Path(__file__).parents[3] / "docs" / "tensorflow-ops.md"
MARK = "<!-- tests/importers/ops/document.py writes the rest of this page. -->\n"


def _names(names):
    return ", ".join(f"`{name}`" for name in sorted(names))


def _table(heading, rows):
    lines = [f"| {heading} | ops |", "| --- | --- |"]
    return "\n".join(lines + [f"| {key} | {_names(rows[key])} |" for key in sorted(rows)])


def listing():
    families, known, choices = defaultdict(list), defaultdict(list), defaultdict(list)
    for name, op in OPS.items():
        families[op.function.__module__].append(name)
        if inputs := [argument.name for argument in op.inputs if argument.known]:
            known[_names(inputs)].append(name)
        for attr, parameter in op.parameters.items():
            if get_origin(parameter.annotation) is Literal:
                values = " or ".join(map(repr, get_args(parameter.annotation)))
                choices[f"`{attr}` is {values}"].append(name)
    parts = [f"## The {len(OPS)} ops"]
    for family in FAMILIES:
        title = family.__name__.rpartition(".")[2].replace("_", " ").capitalize()
        parts.append(textwrap.fill(f"**{title}.** {_names(families.pop(family.__name__))}", 100))
    assert not families, f"ops outside any family: {dict(families)}"
    parts += ["## Inputs that must be known when compiling", _table("inputs", known)]
    parts += ["## Attributes with a choice of values", _table("implemented", choices)]
    return "\n\n".join(parts) + "\n"


def page():
    return f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n{listing()}"


if __name__ == "__main__":
    PAGE.write_text(page())
