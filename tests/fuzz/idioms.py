"""Patterns that an optimisation looks for, and that chance alone would seldom put together."""

import numpy as np

import anabranch as ab
from fuzz.forms import EXACT_FLOAT, SMOOTH_FUNCTIONS, SMOOTH_PAIRS
from fuzz.syntax import Kind, random_array

# Positions near a loop's index i, on an axis of n elements. The last may be out of range.
NEIGHBOURS = [
    "i", "i - 1", "n - 1 - i", "i // 2", "(i + 1) % n", "(3 * i - 2) % n", "ab.maximum(i - 2, 0)",
    "ab.minimum(i + 1, n - 1)", "abs(i - 1) % n", "ab.where(i > 0, i - 1, n - 1)", "i & 5",
]  # fmt: skip

pushed_sin, pulled_sin = ab.custom_jvp(ab.sin), ab.custom_vjp(ab.sin)
pushed_sin.defjvp(lambda x, dx: (pushed_sin(x[0]), ab.cos(x[0]) * dx[0]))
pulled_sin.defvjp(lambda x: (ab.sin(x), x), lambda x, dy: (ab.cos(x) * dy,))


HELPERS = {"pushed_sin": pushed_sin, "pulled_sin": pulled_sin}


class Idioms:
    """More of the Generator's ways to make a value."""

    def idiom(self, kind):
        makers = [self.ranked, self.extreme, self.counted, self.filled, self.swept, self.prefixes]
        makers += [self.recurrent, self.experts, self.overwritten, self.shifted, self.ruled]
        makers += [self.embedded, self.curved]
        return self.random.choice(makers)(kind)

    def constant(self, kind):
        """Drawn now, since a draw inside the program would be made on each call."""
        name, numbers = (
            f"table_{len(self.tables)}",
            np.random.default_rng(self.random.randrange(99)),
        )
        self.tables[name] = np.array(random_array(numbers, kind))
        self.tables[name].flags.writeable = False
        return f"ab.asarray({name})"

    def ranked(self, kind):
        """A few places at one end of a sorted order."""
        if kind.smooth or kind.dtype == "bool" or not kind.shape or not 0 < kind.shape[-1] < 9:
            return None
        *rows, k = kind.shape
        as_positions = kind.dtype == "int64"
        dtype = self.random.choice([self.integer, self.float]) if as_positions else kind.dtype
        keys = self.value(Kind(dtype, (*rows, 4 * k + self.random.randrange(9))))
        if self.chance(0.3):
            return f"ab.top_k({keys}, {k})[{int(as_positions)}]"
        part = self.random.choice([f":{k}", f"-{k}:", f"1:{k + 1}", f":-{k + 1}:-1"])
        name = "argsort" if as_positions else "sort"
        return f"ab.{name}({keys}, descending={self.chance(0.5)})[..., {part}]"

    def extreme(self, kind):
        """A maximum or minimum together with its position."""
        if kind.dtype != "int64":
            return None
        axis, shape = self.random.randint(0, len(kind.shape)), list(kind.shape)
        shape.insert(axis, self.random.choice(self.sizes) + 1)
        x = self.value(Kind(self.random.choice([self.integer, self.float]), tuple(shape)))
        name = self.random.choice(["max", "min"])
        terms = [f"ab.arg{name}({x}, axis={axis})"]
        terms.insert(self.chance(0.5), f"ab.astype(ab.{name}({x}, axis={axis}), ab.int64)")
        return " ^ ".join(terms)

    def counted(self, kind):
        """A loop that a counter ends, if it does not wrap round first."""
        if kind.shape or kind.dtype != "int64":
            return None
        limits, dtype = np.iinfo(self.integer), f"ab.{self.integer}"
        near = self.random.choice([limits.min, limits.max - 6, 0])

        def end():
            if self.chance(0.5):
                return f"ab.constant({near + self.random.randrange(7)}, {dtype})"
            return f"({self.value(Kind(self.integer, ()))} % 7 + {near})"

        sign, test = self.random.choice(["+<", "-<", "+<", "->", "->"]), end()
        test = f"i {sign[1]}{'=' * self.chance(0.4)} {test}"
        if self.chance(0.2):
            test = f"({test}) & {self.value(Kind('bool', ()))}"
        step = f"(i {sign[0]} {self.random.choice([1, 1, 2, 3])}, 3 * h + ab.astype(i, ab.int64))"
        return (
            f"(lambda i, h: ab.astype(i, ab.int64) + h)(*ab.while_loop(lambda i, h: {test},"
            f" lambda i, h: {step}, ({end()}, ab.constant(1, ab.int64)), maximum_iterations=9))"
        )

    def filled(self, kind):
        """A blank list that gets one element in each trip."""
        if not kind.shape or not 0 < kind.shape[0] < 10:
            return None
        count, row = kind.shape[0], kind.reshaped(kind.shape[1:])
        each, block = self.function([Kind("int64", ())], lambda _: self.make(row))
        size = self.random.choice([str(count), "0, dynamic_size=True"])
        at = f"{count - 1} - i" if self.chance(0.2) else "i"
        write = f"a.write({at}, {each}(ab.astype(i, ab.int64)))"
        blank = f"ab.TensorArray(ab.{kind.dtype}, {size})"
        text = f"ab.fori_loop(0, {count}, lambda i, a: {write}, {blank})"
        if self.chance(0.5):
            step, start = f"lambda i, a: (i + 1, {write})", f"(ab.constant(0, ab.int32), {blank})"
            text = f"ab.while_loop(lambda i, _: i < {count}, {step}, {start})[1]"
        # In a vmap of no elements, nothing would tell how long the list had grown.
        return self.assign([kind], f"ab.reshape({text}.stack(), {kind.shape})", [block])

    def swept(self, kind):
        """Reads and writes at positions that the loop's bounds may prove to be in range."""
        if not kind.shape or not kind.shape[0] or not (kind.smooth or "int" in kind.dtype):
            return None
        x, other = self.value(kind), self.value(kind)
        a, b, c = self.random.choices(NEIGHBOURS, [20] * (len(NEIGHBOURS) - 1) + [1], k=3)
        form = self.random.choice(SMOOTH_PAIRS[:4] if kind.smooth else ["{} + {}", "{} ^ {}"])
        step = f"lambda i, v: v.at[{a}].set({form.format(f'v[{b}]', f'{other}[{c}]')})"
        first = self.random.randrange(2)
        return f"(lambda n: ab.fori_loop({first}, n, {step}, {x}))(ab.shape({x})[0])"

    def prefixes(self, kind):
        """Slices whose length is the loop's index."""
        if kind.shape or not (kind.smooth or kind.dtype == "int64"):
            return None
        size = self.random.choice(self.sizes)
        x, y = (self.value(kind.reshaped([size])) for _ in range(2))
        terms = self.random.choice(["{0}[:i] * {1}[:i]", "{0}[i + 1 :]", "{0}[:i][::-1] * {1}[i]"])
        step = f"lambda i, t: t + ab.sum({terms.format(x, y)})"
        text = f"ab.fori_loop(0, {size}, {step}, {self.value(kind)})"
        return f"{text} / {size * size + 1}" if kind.smooth else text

    def shifted(self, kind):
        """A window at a computed place in joined arrays."""
        if len(kind.shape) != 1:
            return None
        parts = [self.value(kind), self.value(kind.reshaped([self.random.choice(self.sizes)]))]
        self.random.shuffle(parts)
        start = self.value(Kind("int64", ()))
        return f"ab.dynamic_slice(ab.concat([{', '.join(parts)}]), [{start}], {kind.shape})"

    def recurrent(self, kind):
        """A scan with work on its inputs that need not wait for its state."""
        if not kind.smooth or len(kind.shape) != 2 or not kind.shape[1]:
            return None
        (trips, width), inputs = kind.shape, self.random.choice([1, 2, 4, 9])
        xs, start = self.value(kind.reshaped([trips, inputs])), self.value(kind.reshaped([width]))
        weights = self.value(kind.reshaped([inputs + width, width]))
        x = self.random.choice(["x", "x", self.random.choice(SMOOTH_FUNCTIONS).format("x")])
        product = self.random.choice(
            [
                f"ab.concat([{x}, h]) @ {weights}",
                f"{weights}.mT @ ab.concat([h, {x}])",
                f"({x}) @ {weights}[:{inputs}] + h",
            ]
        )
        step = f"lambda h, x: (ab.tanh(({product}) / {inputs + width}), h)"
        return f"ab.scan({step}, {start}, {xs}, reverse={self.chance(0.3)})[1]"

    def experts(self, kind):
        """Each row meets a matrix that it picks from a stack."""
        if not kind.smooth or len(kind.shape) != 2:
            return None
        (batch, width), choices, inputs = kind.shape, self.random.randint(1, 3), 5
        stack = self.value(kind.reshaped([choices, inputs, width]))
        xs, picks = self.value(kind.reshaped([batch, inputs])), self.index(choices, (batch,))
        product = self.random.choice([f"x @ {stack}[at]", f"{stack}[at].mT @ x"])
        return f"whole(lambda: ab.vmap(lambda x, at: {product})({xs}, {picks})) / {inputs}"

    def overwritten(self, kind):
        """The gradient of a loop that updates an array a part at a time."""
        if not kind.smooth or not kind.shape or not kind.shape[0]:
            return None
        size, trips = kind.shape[0], self.value(Kind("int64", ()))
        rows = self.index(size, (2,))

        def update(depth):
            a, b, c = (f"({self.random.randint(1, 3)} * i + {at}) % {size}" for at in range(3))
            mode = self.random.choice(["set", "add"])
            match self.random.randrange(5 if depth < 2 else 2):
                case 0:
                    return f"v.at[{a}].{mode}(ab.sin(v[{b}] * v[{c}]) / 2)"
                case 1:
                    return f"v.at[{rows}].{mode}(ab.sin(v[{b}] * v[{rows}]) / 2)"
                case 2:
                    return f"ab.cond(i % 2 == 0, lambda: {update(depth + 1)}, lambda: v)"
                case 3:
                    return f"ab.fori_loop(0, i % 3, lambda i, v: {update(depth + 1)}, v)"
            return f"(lambda v: {update(depth + 1)})({update(depth + 1)})"

        loss = (
            f"lambda v: ab.sum(ab.sin(ab.fori_loop(0, {trips} % 6, lambda i, v: {update(0)}, v)))"
        )
        loss = f"ab.checkpoint({loss})" if self.chance(0.3) else loss
        return f"ab.tanh(whole(lambda: ab.grad({loss})({self.value(kind)})) / 4)"

    def embedded(self, kind):
        """The gradient of a table, of which each element of a batch reads a part."""
        if not kind.smooth or not kind.shape or not kind.shape[0]:
            return None
        size, batch = kind.shape[0], self.random.choice([3, 9, 20])
        places, scales = self.index(size, (batch,)), self.value(kind.reshaped([batch]))
        part = self.random.choice(["t[at]", "t[ab.stack([at, 0])]", "t[ab.stack([at, at])] * t[0]"])
        term = f"ab.sum(ab.sin({part} * x))"
        if self.chance(0.5):
            term = f"ab.cond(at > 0, lambda: {term}, lambda: x)"
        loss = f"lambda t: ab.sum(ab.vmap(lambda at, x: {term})({places}, {scales}))"
        return f"ab.tanh(whole(lambda: ab.grad({loss})({self.value(kind)})) / {batch})"

    def curved(self, kind):
        """A derivative of a scan, which may be checkpointed, to the first or second order."""
        if not kind.smooth or not kind.shape or self.chance(0.5):
            return None
        x, direction = self.value(kind), self.value(kind)
        start = self.value(kind.reshaped(kind.shape[1:]))
        step = "lambda h, x: (ab.sin(h * x + x) / 2, h * x)"
        loss = f"lambda xs: ab.sum(ab.scan({step}, {start}, xs, reverse={self.chance(0.5)})[1])"
        slope = f"ab.grad(ab.checkpoint({loss}))" if self.chance(0.5) else f"ab.grad({loss})"
        text = self.random.choice([f"{slope}({x})", f"ab.jvp({slope}, ({x},), ({direction},))[1]"])
        return f"ab.tanh(whole(lambda: {text}) / 4)"

    def ruled(self, kind):
        """A gradient through a derivative that the user wrote."""
        if not kind.smooth or self.chance(0.5):
            return None
        x, y = self.value(kind), self.value(kind)
        if self.chance(0.7):
            return f"whole(lambda: pushed_sin({x}))"
        pulled = f"ab.grad(lambda x: ab.sum(pulled_sin(x * x)))(ab.stop_gradient({x}))"
        return f"ab.stop_gradient(whole(lambda: {pulled})) * {y} / 2"

    def swarmed(self, kind):
        if kind.shape or not kind.smooth or self.chance(0.7):
            return None
        scalars = self.swarm(kind, self.random.randint(4, 9))
        return f"({' + '.join(scalars)}) / {len(scalars)}"

    def swarm(self, kind, count):
        """Separate scalars that a loop carries, and treats alike but for the odd one out."""
        forms = SMOOTH_PAIRS[:4] * 4 + SMOOTH_PAIRS if kind.smooth else EXACT_FLOAT[:5]
        forms = forms + (SMOOTH_FUNCTIONS if kind.smooth else EXACT_FLOAT[7:15])

        def partners(values):
            shift = self.random.randrange(count)
            return self.random.choice(
                [
                    values[shift:] + values[:shift],
                    self.random.sample(values, count),
                    [values[shift]] * count,
                    [self.value(kind)] * count,
                    [f"ab.constant({at / 32}, ab.{kind.dtype})" for at in range(count)],
                ]
            )

        def step(values):
            stages = [values]
            for _ in range(self.random.randint(1, 4)):
                form = self.random.choice(forms)
                stages.append([])
                for pair in zip(stages[-2], partners(self.random.choice(stages[:-1])), strict=True):
                    own = form if self.chance(0.95) else self.random.choice(forms)
                    stages[-1] += self.assign([kind], own.format(*pair))
            results = partners(stages[-1]) if self.chance(0.2) else stages[-1]
            return f"({', '.join(results)},)"

        start, trips = self.value(kind.reshaped([count])), self.value(Kind("int64", ()))
        body, block = self.function([kind] * count, step)
        initial = f"tuple({start}[at] for at in range({count}))"
        text = f"ab.fori_loop(0, {trips} % 4, lambda _, c: {body}(*c), {initial}),"
        return self.assign([kind] * count, text, [block])

    def layers(self):
        """Products with matrices that are large enough for tiles, under `grad` and `vmap`."""
        batch, width, inputs = (self.random.randint(16, 40) for _ in range(3))
        width += 24 * self.chance(0.2)  # from here up, weights are packed
        self.unknown |= {size for size in (batch, width) if self.chance(0.15)}
        kind = Kind(self.float, (batch, inputs), smooth=True)
        state = kind.reshaped([width])
        arguments = [kind.reshaped([width, inputs]), kind.reshaped([width, width]), kind]

        def layer(names, matrix):
            product = self.random.choice(["{0} @ {1}", "{1} @ {0}", "{0}.mT @ {1}"])
            text = f"ab.tanh({product.format(matrix, names[0])} / 8 + {self.value(state)})"
            return self.assign([state], text)[0]

        def element(names):
            first, again, x, trips = names
            start = f"ab.tanh({first} @ {x} / 8)"
            step, block = self.function([state], lambda names: layer(names, again))
            text = self.random.choice(
                [
                    "{step}({start})",
                    "ab.cond({trips} % 2 == 0, lambda: {step}({start}), lambda: {start})",
                    "ab.fori_loop(0, {trips} % 4, lambda _, h: {step}(h), {start})",
                    "ab.fori_loop(0, 3, lambda _, h: {step}(h), {start})",
                    "ab.mean(ab.scan(lambda h, _: ({step}(h), h), {start}, length=4)[1], axis=0)",
                ]
            ).format(step=step, start=start, trips=trips)
            return self.assign([state], text, [block])[0]

        given = ", ".join(
            self.constant(k) if self.chance(0.2) else self.value(k) for k in arguments
        )
        trips = self.value(Kind("int64", (batch,)))
        own = [*arguments[:2], kind.reshaped([inputs]), Kind("int64", ())]
        each, block = self.function(own, element)
        axes, at = "in_axes=(None, None, 0, 0)", self.random.randrange(3)
        mapped = self.random.choice(
            [f"ab.vmap({each}, {axes})"] * 3
            + [f"(lambda a, b, *rows: ab.map_fn(lambda row: {each}(a, b, *row), rows))"]
        )
        gradient = "ab.grad(lambda *a: ab.sum(ab.sin({}(*a))), {})"
        rows = kind.reshaped([batch, *own[at].shape])
        text, result = self.random.choice(
            [
                (mapped, kind.reshaped([batch, width])),
                (gradient.format(mapped, at), arguments[at]),
                (gradient.format(mapped, at), arguments[at]),
                (f"ab.vmap({gradient.format(each, at)}, {axes})", rows),
            ]
        )
        return self.assign([result], f"whole(lambda: {text}({given}, {trips})) / 8", [block])[0]
