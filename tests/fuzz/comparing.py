"""Runs one random program in each engine, and shrinks it if they differ."""

import io
import traceback
from contextlib import contextmanager, nullcontext, redirect_stdout
from types import CellType, FunctionType
from typing import NamedTuple

import numpy as np

import anabranch as ab
from anabranch import dataflow as df
from anabranch.backends.reference import interpret
from anabranch.capture.calls import TakesTracedValues
from anabranch.capture.heap import active
from anabranch.capture.objects import lower
from anabranch.tracing.recording import recording
from fuzz.memory import fenced, full_stack, guarded_heap, references_left
from fuzz.syntax import all_statements
from fuzz.thresholds import low_thresholds


class Mismatch(AssertionError):
    """`what` names the engine and the kind of fault, in words that shrinking does not change."""

    def __init__(self, what, details=""):
        super().__init__(f"{what}\n{details}")
        self.what = what


class Outcome(NamedTuple):
    results: list | None
    error: Exception | None
    printed: list  # sorted, since the elements of a vmap run in any order


@contextmanager
def blaming(engine):
    try:
        yield
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1].name
        raise Mismatch(f"{engine}: {type(error).__name__} in {place}", error) from error


def outcome(engine, run):
    with blaming(engine), redirect_stdout(io.StringIO()) as printed:
        try:
            results = [np.asarray(result) for result in run()]
        except ab.ExecutionError as error:
            return Outcome(None, error, [])
    return Outcome(results, None, sorted(printed.getvalue().splitlines()))


class Rebound(TakesTracedValues):
    """Traces a copy of `compute` that has the arguments in place of some cells of its closure."""

    def __init__(self, compute, cells):
        self.compute, self.cells = compute, cells

    def __call__(self, *tensors):
        raise AssertionError("this runs only under a trace")

    def _call_in_trace(self, args, kwargs):
        given = dict(zip(map(id, self.cells), lower(args), strict=True))

        def copy(function):
            cells = function.__closure__ or ()
            held = [given[id(c)] if id(c) in given else copy(c.cell_contents) for c in cells]
            closure = tuple(map(CellType, held))
            return FunctionType(function.__code__, function.__globals__, closure=closure)

        return active.call(copy(self.compute), (), {})


def as_one_node(compute):
    """A graph holds no transforms, so one becomes a function of the tensors that it closes over."""
    if recording.recorder is None:
        return compute()
    cells, functions = {}, [compute]
    for function in functions:
        for cell in function.__closure__ or ():
            if isinstance(cell.cell_contents, ab.Tensor):
                cells[id(cell)] = cell
            else:
                functions.append(cell.cell_contents)

    outer = [cell.cell_contents for cell in cells.values()]
    return ab.function(Rebound(compute, list(cells.values())), engine="reference")(*outer)


def on_the_dataflow_executor(generator, inputs):
    """As Switch and Merge. Half of the graphs know the sizes that the compiled function lacks."""
    declared = generator.specs() if generator.seed % 4 == 3 else inputs
    with df.Graph() as graph:
        feeds = [df.placeholder(x.dtype, x.shape) for x in declared]
        names = [df.identity(result).name for result in generator.program(as_one_node)(*feeds)]
    effects = [op.name for op in graph.get_operations() if op._node.operation.has_effects]
    session = df.Session(df.lower(graph), engine="reference")
    fed = {feed.name: x for feed, x in zip(feeds, inputs, strict=True)}
    return session.run([names, effects], fed)[0]


def check(generator):
    """Raises Mismatch. A third of the programs have a guarded heap, and the rest the real one."""
    inputs = [fenced(x, at_end=generator.seed % 5 > 0) for x in generator.inputs.values()]
    turn = generator.seed // 6 % 9
    thresholds = low_thresholds if 2 <= turn < 5 else nullcontext
    # The dataflow graph traces its transforms anew, and so checks those that thresholds steer.
    with blaming("tracing"), thresholds():
        traced = ab.function(generator.program(), input_signature=generator.specs()).trace()
    expected = outcome("reference", lambda: interpret(traced._region, inputs))

    with (
        guarded_heap() if turn < 3 else nullcontext(),
        full_stack() if turn == 0 else nullcontext(),
        thresholds(),
    ):
        native = outcome("native", lambda: traced(*inputs))
    if references_left():
        raise Mismatch("native: a block was leaked, or released too often")
    compare("native", native, expected, generator.outputs)

    dataflow = outcome("dataflow", lambda: on_the_dataflow_executor(generator, inputs))
    if isinstance(dataflow.error, IndexError) and not expected.error:
        # A graph runs whole nodes, so it may reach an unused index that compiling would remove.
        expected = outcome("unsimplified", lambda: interpret(traced._program.region, inputs))
    compare("dataflow", dataflow, expected, generator.outputs)


def compare(engine, found, expected, kinds):
    errors = f"{found.error!r} against {expected.error!r}"
    if bool(found.error) != bool(expected.error):
        side = "it" if found.error else "the reference"
        raise Mismatch(
            f"{engine}: only {side} raises {type(found.error or expected.error)}", errors
        )
    if found.error:
        # Nothing orders a failing check against a bad index, and no other failure is generated.
        for error in found.error, expected.error:
            if not (isinstance(error, IndexError) or str(error).startswith("checked")):
                raise Mismatch(f"{engine}: an unexpected failure", errors)
        return
    if found.printed != expected.printed:
        raise Mismatch(f"{engine}: prints", f"{found.printed} against {expected.printed}")
    for at, (a, b, kind) in enumerate(zip(found.results, expected.results, kinds, strict=True)):
        types = [(x.dtype.name, x.shape) for x in (a, b)]
        if types != [(kind.dtype, kind.shape)] * 2:
            raise Mismatch(f"{engine}: the type of result {at}", f"{types} for {kind}")
        tolerance = 2e-4 if kind.dtype == "float32" else 1e-10
        if kind.smooth:
            agree = np.isclose(a, b, tolerance, tolerance, equal_nan=True)
        else:
            agree = (a == b) | ((a != a) & (b != b))
        if not agree.all():
            details = f"at {np.argwhere(~agree)[0]}: {a[~agree][:5]} against {b[~agree][:5]}"
            raise Mismatch(f"{engine}: the values of result {at}", details)


def mismatch(generator):
    try:
        check(generator)
    except Mismatch as found:
        return found
    return None


def shrink(generator, fault):
    """Replaces each statement by a constant, wherever the program then still has the same fault."""
    gone = set()
    for statement in all_statements(generator.block):
        if id(statement) in gone:
            continue
        statement.removed = True
        found = mismatch(generator)
        if found and found.what == fault.what:
            fault = found
            gone.update(id(inner) for block in statement.blocks for inner in all_statements(block))
        else:
            statement.removed = False
    return fault
