"""What the caller may choose about a program's code, apart from its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    fastmath: bool = False
