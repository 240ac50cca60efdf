"""What the caller may choose about a program's code, apart from its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    fastmath: bool = False
    # Each parameter that is written in place, and the result that holds its final value.
    in_place: tuple[tuple[int, int], ...] = ()
    profiled: bool = False  # whether it says which line it is at, for `ab.profile`
    # Each result of known shape that is left in the caller's memory. Its address is one more
    # argument, after the program's own.
    destinations: tuple[int, ...] = ()
    # Integer parameters, and the values for which the program gets a version of its own.
    likely: tuple[tuple[int, int], ...] = ()
