"""Random programs, as Python source, for comparing the engines.

Values are of two kinds. An *exact* one is computed alike by every engine, NaN and wrapping
included, so it may steer control flow and indexing. A *smooth* one may differ by rounding; it is
kept near [-1, 1], never steers anything, and is what gradients flow through.

A transform is written `whole(lambda: ...)`, which lets a dataflow graph make it one node.
"""

import linecache
import math
import random
from dataclasses import replace

import numpy as np

import anabranch as ab
from anabranch.arrays import windows
from fuzz.forms import EXACT_BOOL, EXACT_FLOAT, EXACT_INTEGER, SMOOTH_FUNCTIONS, SMOOTH_PAIRS
from fuzz.idioms import HELPERS, Idioms
from fuzz.syntax import FLOATS, INTEGERS, Block, Kind, Statement, literal, random_array, render

SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 5, 8, 9, 17, 40]


def defined(source, file, namespace, shows_source=True):
    if shows_source:
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), namespace)
    return namespace


class Generator(Idioms):
    """`block` is the program, `inputs` its arguments and `outputs` the kinds of its results.

    Axes whose size is in `unknown` are to be compiled for any size.
    """

    def __init__(self, seed):
        self.seed = seed
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.float = self.random.choice(FLOATS)
        self.sizes = self.random.choices(SIZES, k=3)
        self.integer = self.random.choice(INTEGERS)
        self.tables = {}
        self.count, self.depth, self.inputs, self.kinds = 0, 0, {}, {}
        self.arguments, self.parameters, self.scope, self.statements = [], [], [], []
        made = [self.value(self.kind()) for _ in range(self.random.randint(2, 7))]
        made += [self.make(self.kind()) for _ in range(2)]
        self.unknown = set(self.sizes[: seed % 3]) if seed % 2 else set()
        if self.chance(0.12):
            made.append(self.layers())
        if self.chance(0.1):
            made += self.swarm(
                Kind(self.float, (), smooth=self.chance(0.7)), self.random.randint(4, 18)
            )
        self.outputs = [self.kinds[name] for name in made]
        header = f"program({', '.join(self.inputs)})"
        self.block = Block(header, self.statements, f"({', '.join(made)},)")

    def source(self):
        return "\n".join(render(self.block)) + "\n"

    def program(self, whole=lambda compute: compute()):
        namespace = {"ab": ab, "windows": windows, "whole": whole, **HELPERS, **self.tables}
        # Odd seeds have their source at hand, and are interpreted. Python runs the others.
        return defined(self.source(), f"<program {self.seed}>", namespace, self.seed % 2)["program"]

    def specs(self):
        return [
            ab.TensorSpec([None if size in self.unknown else size for size in x.shape], x.dtype)
            for x in self.inputs.values()
        ]

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, least=0):
        rank = max(least, self.random.choice([0, 1, 1, 2, 2, 3]))
        shape = tuple(self.random.choices(self.sizes, k=rank))
        return shape if math.prod(shape) < 5000 else shape[:-1]

    def kind(self, shape=None):
        if shape is None and self.scope and self.chance(0.4):
            return self.kinds[self.random.choice(self.scope)]
        shape = self.shape() if shape is None else shape
        if self.chance(0.4):
            return Kind(self.float, shape, smooth=True)
        return Kind(self.random.choice([self.integer, self.float, "int64", "bool"]), shape)

    def name(self, kind=None):
        self.count += 1
        self.kinds[f"v{self.count}"] = kind
        return f"v{self.count}"

    def assign(self, kinds, text, blocks=()):
        names = [self.name(kind) for kind in kinds]
        self.statements.append(Statement(names, list(kinds), text, list(blocks)))
        self.scope += names
        return names

    def value(self, kind):
        """An existing value of this kind, or a new one."""
        found = [name for name in self.scope + self.arguments if self.kinds[name] == kind]
        is_spent = self.count > 45 or self.depth > 4 or math.prod(kind.shape) > 20_000
        if found and (is_spent or self.chance(0.6)):
            return self.random.choice(found[:3] + found[-2:] + self.recent(kind) * 3)
        if not is_spent and self.chance(0.25) and (made := self.dependent(kind)):
            return made
        if not is_spent and self.chance(0.7):
            return self.make(kind)
        if self.chance(0.15):
            return self.assign([kind], self.random.choice([literal, self.constant])(kind))[0]
        self.arguments.append(self.name(kind))
        self.inputs[self.arguments[-1]] = random_array(self.numbers, kind)
        return self.arguments[-1]

    def dependent(self, kind):
        """A value that depends on a parameter, so that lanes diverge and gradients flow."""
        usable = [name for name in self.parameters if kind.smooth or not self.kinds[name].smooth]
        if not usable:
            return None
        name = self.random.choice(usable[-3:])
        total, x = f"ab.sum(ab.astype({name}, ab.int64))", self.value(kind)
        if self.kinds[name].smooth:
            text = f"({x} + ab.sum({name}) / {math.prod(self.kinds[name].shape) + 1}) / 2"
        elif kind.dtype == "bool":
            text = f"{x} ^ ({total} % 2 == 0)"
        else:
            text = f"({x} + ab.astype({total} % 3, ab.{kind.dtype})){' / 3' * kind.smooth}"
        return self.assign([kind], text)[0]

    def recent(self, kind):
        return [name for name in self.scope if self.kinds[name] == kind][-2:]

    def make(self, kind):
        makers = [self.elementwise] * 4 + [self.update] * 3 + [self.view] * 3
        makers += [self.reduction, self.gathered, self.product, self.converted, self.ordered]
        makers += [self.branch, self.loop] * 2 + [self.scanned, self.mapped, self.listed]
        makers += [self.growing, self.gradient, self.observed, self.called, self.swarmed]
        makers += [self.idiom] * 3
        self.depth += 1
        while (made := self.random.choice(makers)(kind)) is None:
            pass
        self.depth -= 1
        return made[0] if isinstance(made, list) else self.assign([kind], made)[0]

    def index(self, size, shape=()):
        """Indices into an axis: negative ones too, and rarely one out of range."""
        raw = self.value(Kind("int64", shape))
        if self.chance(0.25):  # which can be proved in range
            return f"({raw} % {size})"
        return f"({raw} % {2 * size + self.chance(0.01)} - {size})"

    def function(self, kinds, result, first=()):
        """A local function of parameters of `kinds`, whose result `result(names)` spells."""
        outer = self.parameters, self.scope, self.statements
        names = [self.name(kind) for kind in kinds]
        self.parameters, self.scope = self.parameters + names, self.scope + names
        self.statements = []
        text = result(names)
        name = self.name()
        block = Block(f"{name}({', '.join([*first, *names])})", self.statements, text)
        self.parameters, self.scope, self.statements = outer
        return name, block

    def several(self, kinds):
        return f"({', '.join(self.value(kind) for kind in kinds)},)"

    def elementwise(self, kind):
        if self.chance(0.15):
            pred = self.value(Kind("bool", kind.shape))
            return f"ab.where({pred}, {self.value(kind)}, {self.value(kind)})"
        operand, forms = kind, EXACT_FLOAT if kind.dtype in FLOATS else EXACT_INTEGER
        if kind.smooth:
            forms = self.random.choice([SMOOTH_FUNCTIONS, SMOOTH_PAIRS])
        elif kind.dtype == "bool":
            operand = replace(self.kind(kind.shape), smooth=False)
            forms = ["{} < {}", "{} <= {}", "{} == {}", "{} != {}"]
            forms = EXACT_BOOL if operand.dtype == "bool" else forms
        narrow = [size if self.chance(0.8) else 1 for size in kind.shape][self.chance(0.2) :]
        pair = [self.value(operand), self.value(operand.reshaped(narrow))]
        return self.random.choice(forms).replace("{}", "{0}", 1).replace("{}", "{1}").format(*pair)

    def observed(self, kind):
        """Passes a value on, after a print or a check that rarely fails."""
        if self.chance(0.7):
            return None
        shown = self.value(Kind("int64", ()))
        effect = f"ab.print('at {self.count}', {shown})"
        if self.chance(0.5):
            effect = f"ab.check({shown} != 7, 'checked {{}}', {shown})"
        return f"[{effect}, {self.value(kind)}][1]"

    def converted(self, kind):
        source = self.value(Kind(self.random.choice([*INTEGERS, *FLOATS, "bool"]), kind.shape))
        if kind.smooth:
            return f"ab.astype(ab.astype({source}, ab.int8), ab.{kind.dtype}) / 128"
        return f"ab.astype({source}, ab.{kind.dtype})"

    def view(self, kind):
        shape, rank = list(kind.shape), len(kind.shape)
        axis = self.random.randrange(rank + 1)
        before, size = ":, " * axis, self.random.choice(self.sizes) + 1

        def source(shape):
            return self.value(kind.reshaped(shape))

        if axis == rank:
            axis = self.random.randrange(rank + 1)
            x = source([*shape[:axis], size, *shape[axis:]])
            return f"{x}[{':, ' * axis}{self.index(size)}]" if rank < 4 else None
        longer = [*shape[:axis], shape[axis] + size, *shape[axis + 1 :]]
        match self.random.randrange(9):
            case 0:
                axes = self.random.sample(range(rank), rank)
                x = source([shape[axes.index(at)] for at in range(rank)])
                return f"ab.permute_dims({x}, {tuple(axes)})"
            case 1:
                return f"ab.reshape({source(shape[::-1])}, {kind.shape})"
            case 2:
                return f"ab.broadcast_to({source([*shape[:axis], 1, *shape[axis + 1 :]])}, {shape})"
            case 3:
                step = self.random.choice([-1, 2, -3])
                x = source([*shape[:axis], shape[axis] * abs(step), *shape[axis + 1 :]])
                return f"{x}[{before}::{step}]"
            case 4:
                starts = [
                    self.value(Kind("int64", ())) if at == axis else "0" for at in range(rank)
                ]
                return f"ab.dynamic_slice({source(longer)}, [{', '.join(starts)}], {shape})"
            case 5:
                cut = self.random.randint(0, shape[axis])
                parts = [
                    source([*shape[:axis], n, *shape[axis + 1 :]]) for n in (cut, shape[axis] - cut)
                ]
                return f"ab.concat([{', '.join(parts)}], axis={axis})"
            case 6:
                return f"ab.roll({source(shape)}, {self.random.randint(-2, 2)}, axis={axis})"
            case 7 if axis + 1 < rank and shape[axis + 1]:
                count, width = shape[axis : axis + 2]
                stride, dilation = self.random.choices([1, 1, 2, 3], k=2)
                length = (width - 1) * dilation + count * stride
                x = source([*shape[:axis], length, *shape[axis + 2 :]])
                return f"windows({x}, {axis}, {width}, {stride}, {dilation})"
        return f"{source(longer)}[{before}{size}:]"

    def update(self, kind):
        if not kind.shape or 0 in kind.shape:
            return None
        shape, axis = kind.shape, self.random.randrange(len(kind.shape))
        modes = ["set", "add"][: 1 + (kind.dtype != "bool")] * 3
        modes += ["multiply", "min", "max"] * (kind.dtype in INTEGERS) + ["multiply"] * kind.smooth
        x, mode = self.value(kind), self.random.choice(modes)
        match self.random.randrange(4):
            case 0:
                part = self.value(kind.reshaped(self.random.randint(1, size) for size in shape))
                starts = ", ".join(self.value(Kind("int64", ())) for _ in shape)
                return f"ab.dynamic_update_slice({x}, {part}, [{starts}])"
            case 1:
                text = f"{x}.at[{':, ' * axis}1:].{mode}({x}[{':, ' * axis}:-1])"
            case 2:
                count = self.random.choice([0, 1, 3])
                rows = self.value(kind.reshaped([count, *shape[1:]]))
                text = f"{x}.at[{self.index(shape[0], (count,))}].{mode}({rows})"
            case _:
                row = self.value(kind.reshaped(shape[:axis] + shape[axis + 1 :]))
                text = f"{x}.at[{':, ' * axis}{self.index(shape[axis])}].{mode}({row})"
        return f"ab.tanh({text})" if kind.smooth and mode != "set" else text

    def gathered(self, kind):
        if not kind.shape:
            return None
        split, size = self.random.randint(1, len(kind.shape)), self.random.choice(self.sizes) + 1
        leading, rest = kind.shape[:split], kind.shape[split:]
        match self.random.randrange(5):
            case 0:
                other = self.random.choice(self.sizes) + 1
                table = self.value(kind.reshaped([size, other, *rest]))
                return f"{table}[{self.index(size, leading)}, {self.index(other, leading[-1:])}]"
            case 1:
                table = self.value(kind.reshaped([*leading[:-1], size, *rest]))
                return f"ab.take({table}, {self.index(size, leading[-1:])}, axis={split - 1})"
            case 2:
                table = self.value(kind.reshaped([*leading[:-1], size, *rest]))
                indices = self.index(size, kind.shape)
                return f"ab.take_along_axis({table}, {indices}, axis={split - 1})"
        return f"{self.value(kind.reshaped([size, *rest]))}[{self.index(size, leading)}]"

    def reduction(self, kind):
        shape, axes = list(kind.shape), []
        for _ in range(self.random.randint(1, 2) if len(shape) < 3 else 1):
            axis = self.random.randint(axes[-1] + 1 if axes else 0, len(shape))
            shape.insert(axis, self.random.choice(self.sizes) + 1)
            axes.append(axis)
        x, axes = self.value(kind.reshaped(shape)), tuple(axes)
        if kind.smooth:
            text = "ab.mean({}, axis={})" if self.chance(0.8) else "ab.prod(ab.cos({}), axis={})"
            return text.format(x, axes)
        if kind.dtype in INTEGERS and self.chance(0.6):
            return (
                f"ab.{self.random.choice(['sum', 'prod'])}({x}, axis={axes}, dtype=ab.{kind.dtype})"
            )
        names = ["any", "all"] if kind.dtype == "bool" else ["max", "min"]
        return f"ab.{self.random.choice(names)}({x}, axis={axes})" + " + 0" * (kind.dtype != "bool")

    def ordered(self, kind):
        axis = self.random.randrange(len(kind.shape) + 1)
        if kind.dtype == "int64":
            keys = Kind(self.random.choice([self.integer, self.float]), kind.shape)
            if axis < len(kind.shape) and self.chance(0.4):
                return f"ab.argsort({self.value(keys)}, axis={axis})"
            shape = [*kind.shape[:axis], self.random.choice(self.sizes) + 1, *kind.shape[axis:]]
            name = self.random.choice(["argmax", "argmin"])
            return f"ab.{name}({self.value(keys.reshaped(shape))}, axis={axis})"
        if axis == len(kind.shape) or kind.dtype == "bool":
            return None
        if not kind.smooth and (kind.dtype in FLOATS or self.chance(0.3)):
            return f"ab.sort({self.value(kind)}, axis={axis}, descending={self.chance(0.5)})"
        if self.chance(0.3):
            x = f"ab.cos({self.value(kind)})" if kind.smooth else self.value(kind)
            return f"ab.cumulative_prod({x}, axis={axis}, dtype=ab.{kind.dtype})"
        text = f"ab.cumulative_sum({self.value(kind)}, axis={axis}, dtype=ab.{kind.dtype})"
        return f"{text} / {kind.shape[axis] + 1}" if kind.smooth else text

    def product(self, kind):
        if not (kind.smooth or kind.dtype in INTEGERS):
            return None
        k, shape = self.random.choice(self.sizes), kind.shape
        right = (*shape[:-2], k, shape[-1]) if len(shape) > 1 else (k,)
        left = (*shape[:-1], k) if len(shape) > 1 else (*shape, k)
        if len(shape) == 1 and self.chance(0.5):
            left, right = (k,), (k, *shape)
        elif len(shape) > 2 and self.chance(0.5):
            right = right[-2:]

        def operand(shape):
            if len(shape) > 1 and self.chance(0.25):
                return f"{self.value(kind.reshaped([*shape[:-2], shape[-1], shape[-2]]))}.mT"
            return self.value(kind.reshaped(shape))

        text = f"{operand(left)} @ {operand(right)}"
        return f"{text} / {k + 1}" if kind.smooth else text

    def carried(self, kind):
        return [
            kind,
            *(self.random.choice([kind, self.kind()]) for _ in range(self.random.randrange(3))),
        ]

    def branch(self, kind):
        kinds, count = self.carried(kind), self.random.choice([2, 2, 3])
        selector = self.value(Kind("bool" if count == 2 else self.integer, ()))
        made = [self.function([], lambda _: self.several(kinds)) for _ in range(count)]
        names, blocks = ", ".join(name for name, _ in made), [block for _, block in made]
        text = (
            f"ab.cond({selector}, {names}),"
            if count == 2
            else f"ab.switch_case({selector} % 4, [{names}]),"
        )
        return self.assign(kinds, text, blocks)

    def next_values(self, kinds):
        return f"({', '.join(self.make(k) if self.chance(0.5) else self.value(k) for k in kinds)},)"

    def loop(self, kind):
        kinds, counter = self.carried(kind), Kind("int64", ())
        trips = f"{self.value(counter)} % 4" if self.chance(0.7) else self.random.choice([0, 1, 5])
        initial = self.several(kinds)
        body, block = self.function(
            [counter, *kinds], lambda names: f"({names[0]} + 1, *{self.next_values(kinds)})"
        )
        start = "ab.constant(0)"
        if self.chance(0.5):
            step = f"lambda i, c: {body}(ab.astype(i, ab.int64), *c)[1:]"
            return self.assign(kinds, f"ab.fori_loop(0, {trips}, {step}, {initial}),", [block])
        test = f"lambda i, *_: i * {self.random.choice([1, 2])} < {trips}"
        return self.assign(
            kinds, f"ab.while_loop({test}, {body}, ({start}, *{initial}))[1:],", [block]
        )

    def scanned(self, kind):
        if not kind.shape or kind.shape[0] > 9:
            return None
        carry, row = self.kind(), self.kind()
        initial, xs = self.value(carry), self.value(row.reshaped([kind.shape[0], *row.shape]))
        step, block = self.function(
            [carry, row], lambda _: self.next_values([carry, kind.reshaped(kind.shape[1:])])
        )
        text = f"ab.scan({step}, {initial}, {xs}, reverse={self.chance(0.3)})[::-1],"
        return self.assign([kind, carry], text, [block])

    def mapped(self, kind):
        if not kind.shape:
            return None
        row = self.kind(self.shape()[:1])
        xs = self.value(row.reshaped([kind.shape[0], *row.shape]))
        each, block = self.function([row], lambda _: self.make(kind.reshaped(kind.shape[1:])))
        return self.assign([kind], f"whole(lambda: ab.vmap({each})({xs}))", [block])

    def listed(self, kind):
        rows, item = self.value(kind.reshaped([3, *kind.shape])), self.value(kind)
        array = f"ab.TensorArray(ab.{kind.dtype}, 3).unstack({rows})"
        write = f"lambda i, a: a.write(i, a.read(2 - i)).write({self.index(3)} % 3, {item})"
        return f"ab.fori_loop(0, 2, {write}, {array}).read({self.index(3)} % 3)"

    def growing(self, kind):
        """A vector whose length depends on data."""
        if kind.shape or not (kind.smooth or kind.dtype == "int64"):
            return None
        vector = kind.reshaped([self.random.choice(self.sizes)])
        x, mask = self.value(vector), self.value(Kind("bool", vector.shape))
        grow = f"lambda i, v: ab.concat([v[::-1] * v, {x}[{mask}]])"
        total = f"ab.sum(ab.fori_loop(0, {self.value(Kind('int64', ()))} % 3, {grow}, {x}))"
        return f"{total} / {3 * vector.shape[0] + 1}" if kind.smooth else total

    def gradient(self, kind):
        if not kind.smooth:
            return None
        x = self.value(kind)

        def total(names):
            self.assign([kind], self.random.choice(SMOOTH_FUNCTIONS).format(*names))
            return f"ab.sum({self.scope[-1]} * {self.make(kind)})"

        loss, block = self.function([kind], total)
        text = f"ab.grad({loss})({x})"
        if self.chance(0.2):
            slope = f"ab.jvp({loss}, ({x},), ({self.value(kind)},))[1]"
            text = f"{x} + {slope} / {math.prod(kind.shape) + 1}"
        return self.assign([kind], f"ab.tanh(whole(lambda: {text}) / 4)", [block])

    def called(self, kind):
        if not kind.smooth or self.chance(0.5):
            return None
        x = self.value(kind)
        inner, block = self.function([kind], lambda _: self.make(kind))
        return self.assign([kind], f"whole(lambda: ab.checkpoint({inner})({x}))", [block])
