"""The condition under which a value is live: a conjunction of predicates, each true or false.

Guards are interned as a tree. The path from the root to a guard is the nesting of the branches
that a node with that guard goes in.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from anabranch.dataflow.nodes import Output
from anabranch.support.limits import enforce

Literal = tuple["Predicate", bool]
_SPLITS = 2_000


@dataclass(frozen=True, eq=False)
class Predicate:
    variable: Output  # the scalar bool that decides it
    phrases: tuple[str, str]  # what it means for it to be false, and to be true


class Guard:
    __slots__ = ("_children", "_joined", "literal", "literals", "parent")

    def __init__(self, parent: "Guard | None" = None, literal: Literal | None = None) -> None:
        self.parent = parent
        self.literal = literal
        self.literals: frozenset[Literal] = frozenset()
        if parent is not None and literal is not None:
            self.literals = parent.literals | {literal}
        self._children: dict[Literal, Guard] = {}
        self._joined: dict[Guard, Guard] = {}

    def given(self, literal: Literal) -> "Guard":
        if self is NEVER or literal in self.literals:
            return self
        if (literal[0], not literal[1]) in self.literals:
            return NEVER
        if literal not in self._children:
            depth = len(self.literals) + 1
            enforce("NESTING", depth, f"Switch nodes nest {depth:,} deep")
            self._children[literal] = Guard(self, literal)
        return self._children[literal]

    def __and__(self, other: "Guard") -> "Guard":
        if self is NEVER or other is NEVER:
            return NEVER
        if self is other or other.parent is None:
            return self
        if other not in self._joined:
            deep, shallow = sorted((self, other), key=lambda guard: -len(guard.literals))
            if not shallow.literals <= deep.literals:
                for literal in shallow.path():
                    deep = deep.given(literal)
            self._joined[other] = deep
        return self._joined[other]

    def path(self) -> list[Literal]:
        literals, guard = [], self
        while guard.parent is not None and guard.literal is not None:
            literals.append(guard.literal)
            guard = guard.parent
        return literals[::-1]

    def keeping(self, literals: frozenset[Literal]) -> "Guard":
        """This guard without the literals that are not among `literals`."""
        guard, dropped = self, []
        while guard.parent is not None and not guard.literals <= literals:
            dropped.append(guard.literal)
            guard = guard.parent
        for literal in reversed(dropped):
            if literal in literals:
                guard = guard.given(literal)
        return guard

    def __str__(self) -> str:
        return " and ".join(predicate.phrases[side] for predicate, side in self.path())


NEVER = Guard()


def either(guards: Iterable[Guard]) -> tuple[Guard, bool]:
    """What all of `guards` share, and whether that alone makes sure that one of them holds."""
    remaining = _without_siblings([guard for guard in guards if guard is not NEVER])
    if len(remaining) <= 1:
        return (remaining[0] if remaining else NEVER), True
    shared = frozenset.intersection(*(guard.literals for guard in remaining))
    rests = [[x for x in guard.path() if x not in shared] for guard in remaining]
    return remaining[0].keeping(shared), _cover_all_cases(rests)


def _without_siblings(guards: list[Guard]) -> list[Guard]:
    """Replaces the two sides of each branch by what holds them, in linear time."""
    found: dict[Guard, None] = {}
    for guard in guards:
        while guard.parent is not None and guard.literal is not None:
            sibling = guard.parent.given((guard.literal[0], not guard.literal[1]))
            if sibling not in found:
                break
            del found[sibling]
            guard = guard.parent
        found[guard] = None
    return list(found)


def _cover_all_cases(conjunctions: Sequence[list[Literal]]) -> bool:
    """Splits cases. It may give up and say no, which costs only a test at run time."""
    cases = [conjunctions]
    for _ in range(_SPLITS):
        if not cases:
            return True
        case = cases.pop()
        if not case:
            return False
        if all(case):
            predicate = Counter(p for each in case for p, _ in each).most_common(1)[0][0]
            for side in (False, True):
                possible = [each for each in case if (predicate, not side) not in each]
                cases.append([[x for x in each if x[0] is not predicate] for each in possible])
    return False
