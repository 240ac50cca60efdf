"""Random statements that write to numbers and arrays, in each way that NumPy offers."""

from fuzz.python_expressions import Expressions
from fuzz.python_types import NUMBER, VECTOR, Array


class Writes(Expressions):
    def __init__(self, random, floats, variables, is_helper):
        super().__init__(random, floats, variables)
        self.is_helper, self.loops = is_helper, 0
        self.declared = {}  # the names from outside that it assigns, with `global` or `nonlocal`

    def target(self, place):
        """The text of a place that is about to be assigned to."""
        if place.text.isidentifier() and place.root.owner is not self:
            self.declared[place.text] = "nonlocal" if place.root.owner else "global"
        return place.text

    def write_number(self, root=None):
        if not (place := self.place(NUMBER, root=root)):
            return None
        if self.chance(0.5):
            return [f"{self.target(place)} {self.pick('+=', '+=', '-=')} {self.increment()}"]
        return [f"{self.target(place)} = {self.number()}"]

    def whole(self, x):
        """A target that writes all of x: `x[1:] = ...` writes, but `x = ...` would rebind."""
        is_slice = x.text.endswith("]") and ":" in x.text.rpartition("[")[2]
        return x.text if is_slice else f"{x}{self.pick('[:]', '[:]', '[...]')}"

    def source(self, x):
        """What to copy into x."""
        other = self.place(x.type)
        # NumPy does not buffer a copy between overlapping vectors of different positive strides.
        if self.chance(0.5) and other.root != x.root and other.text == other.root.name:
            return other.text
        return self.new_array(x.type)

    def reduced(self, x, lines):
        """Adding arrays in place doubles them, so whatever may repeat reduces them afterwards."""
        if self.loops or self.is_helper:
            return [*lines, f"{self.whole(x)} %= {self.modulus()}"]
        return lines

    def write_slice(self):
        if not (x := self.any_place(Array)):
            return None
        if self.chance(0.2):
            shifts = ("[1:]", "[:-1]"), ("[:-1]", "[1:]"), ("[:]", "[::-1]")
            left, right = self.pick(*shifts)
            if self.chance(0.5):
                return [f"{x}{left} = {x}{right}"]
            return self.reduced(x, [f"{x}{left} += {x}{right}"])
        if self.chance(0.15):
            at = self.index(x.type.shape[0])
            return [
                f"{x}[{self.pick(f'{at}:', f':{at}')}] {self.pick('=', '+=')} {self.increment()}"
            ]
        return [f"{self.whole(x)} = {self.number() if self.chance(0.3) else self.source(x)}"]

    def update_array(self):
        if not (x := self.any_place(Array)):
            return None
        # `x.T += 1` would try to set the attribute, and `x.ravel() += 1` is not Python.
        left = self.whole(x) if x.text.endswith((".T", ")")) else self.target(x)
        if self.chance(0.4):
            return self.reduced(x, [f"{left} {self.pick('+=', '-=')} {self.operand(x.type)}"])
        return self.one_of(
            lambda: [f"{left} {self.pick('+=', '-=')} {self.increment()}"],
            lambda: [f"{left} += {self.operand(x.type)} % {self.modulus()}"],
            lambda: [f"{left} {self.pick('*= -1', '%= 3', '//= 2')}"],
        )

    def write_selected(self):
        """Through a mask or an index array."""
        if not (x := self.any_place(Array)):
            return None
        other, indices = self.operand(x.type), self.index_array(x.type.shape[0])
        mask = f"{other} {self.pick('<', '>')} {self.constant(0, 3)}"
        rows = self.new_array(VECTOR) if len(x.type.shape) == 1 else self.number()
        return self.one_of(
            lambda: [f"{x}[{mask}] = {self.number()}"],
            lambda: [f"{x}[{mask}] += {self.increment()}"],
            lambda: [f"{x}[{mask}] = {self.operand(x.type)}[{mask}]"],
            lambda: [f"{x}[{indices}] = {rows}"],
            lambda: [f"{x}[{indices}] += {self.increment()}"],
            lambda: [f"np.add.at({x}, {indices}, {self.increment()})"],
        )

    def write_by_call(self):
        if not (x := self.any_place(Array)):
            return None
        left, right = self.operand(x.type), self.operand(x.type)
        return self.one_of(
            lambda: [f"{x}.fill({self.number()})"],
            lambda: [f"{x}.sort()"],
            lambda: [f"np.copyto({x}, {self.source(x)})"],
            lambda: [f"np.{self.pick('maximum', 'minimum')}({left}, {right}, out={x})"],
            lambda: self.reduced(
                x, [f"np.{self.pick('add', 'subtract')}({left}, {right}, out={x})"]
            ),
        )
