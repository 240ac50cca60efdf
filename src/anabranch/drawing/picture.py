"""What a drawing shows: steps, the arrows between them and the boxes around them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

# Past these, a loop or a branch is drawn as one step: a layout would take too long to be of use.
DEEPEST_BOX = 12
MOST_BOXES = 400
_COMFORTABLE_STEPS = 70
_MOST_STEPS = 600


@dataclass(eq=False)
class Box:
    kind: str  # "loop", "branch" or "part", which is one side of a branch or a loop's test
    label: str
    parent: Box | None

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 1


@dataclass(eq=False)
class Step:
    """One op, or after `condense` several, of which the last gives its name to all."""

    kind: str  # "op", "missing", "input", "output" or "control"
    title: str
    caption: str
    box: Box | None
    merged: list[Step] = field(default_factory=list)


@dataclass
class Picture:
    title: str
    boxes: list[Box] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)  # each after those that it reads
    arrows: dict[tuple[Step, Step], str] = field(default_factory=dict)  # "data", "order" or "back"

    def box(self, kind: str, label: str, parent: Box | None) -> Box:
        self.boxes.append(Box(kind, label, parent))
        return self.boxes[-1]

    def may_open(self, parent: Box | None) -> bool:
        return len(self.boxes) < MOST_BOXES and (parent is None or parent.depth < DEEPEST_BOX)

    def step(
        self, kind: str, title: str, caption: str, box: Box | None, sources: Iterable[Step | None]
    ) -> Step:
        self.steps.append(Step(kind, title, caption, box))
        self.connect(sources, self.steps[-1])
        return self.steps[-1]

    def branch(
        self,
        name: str,
        parent: Box | None,
        choice: Step | None,
        sides: Sequence[tuple[str, Callable[[Box], Sequence[Step | None]]]],
    ) -> Step:
        """Each side has a label, and a function that draws it and gives its results."""
        box = self.box("branch", name, parent)
        is_if = {label for label, _ in sides} == {"true", "false"}
        head = self.step("control", "if" if is_if else "switch", "", box, [choice])
        results: list[Step | None] = []
        for label, draw in sides:
            first = len(self.steps)
            results += draw(self.box("part", label, box))
            if len(self.steps) > first:
                self.connect([head], self.steps[first], "order")
        end = self.step("control", "result", "", box, results)
        self.connect([head], end, "order")
        return end

    def connect(self, sources: Iterable[Step | None], target: Step, kind: str = "data") -> None:
        for source in sources:
            if source is not None and source is not target:
                self.arrows.setdefault((source, target), kind)


def printable(text: str) -> str:
    """With control characters spelt out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def type_text(dtype: Any, shape: Iterable[int | None] | None) -> str:
    """Such as `float32[?, 3]`."""
    name = "string" if dtype == "object" else "unknown" if dtype is None else str(dtype)
    if shape is None:
        return f"{name}, any shape"
    return f"{name}[{', '.join('?' if size is None else str(size) for size in shape)}]"


def condense(picture: Picture) -> Picture:
    """Merges ops until the picture can be read. Boxes, inputs and outputs all stay.

    An op joins the group that holds all its readers, so no arrow turns round. The largest size of
    a group doubles until few enough are left. This goes by structure and needs no name scopes.
    """
    readers: dict[Step, list[Step]] = {step: [] for step in picture.steps}
    for source, target in picture.arrows:
        readers[source].append(target)
    ops = [step for step in picture.steps if step.kind == "op"]
    leaders = {step: step for step in picture.steps}
    largest = 1
    while len({leaders[step] for step in ops}) > _COMFORTABLE_STEPS and largest < len(ops):
        largest *= 2
        leaders = {step: step for step in picture.steps}
        sizes = dict.fromkeys(ops, 1)
        for step in reversed(ops):
            groups = {leaders[reader] for reader in readers[step]}
            leader = groups.pop() if len(groups) == 1 else step
            if leader.box is step.box and sizes.get(leader, largest) < largest:
                leaders[step] = leader
                sizes[leader] += 1
    return _regrouped(picture, _in_runs(ops, leaders))


def _in_runs(ops: list[Step], leaders: dict[Step, Step]) -> dict[Step, Step]:
    """Joins neighbouring groups, if values are shared so widely that too many are left."""
    heads = [step for step in ops if leaders[step] is step]
    length = -(-len(heads) // _MOST_STEPS)
    runs: dict[Box | None, list[Step]] = {}
    for step in reversed(heads):
        runs.setdefault(step.box, []).append(step)
    joined = {step: run[at - at % length] for run in runs.values() for at, step in enumerate(run)}
    return {step: joined.get(leader, leader) for step, leader in leaders.items()}


def _regrouped(picture: Picture, leaders: dict[Step, Step]) -> Picture:
    result = Picture(picture.title, picture.boxes)
    for step in picture.steps:
        if leaders[step] is step:
            result.steps.append(step)
        else:
            leaders[step].merged.append(step)
    for (source, target), kind in picture.arrows.items():
        result.connect([leaders[source]], leaders[target], kind)
    return result
