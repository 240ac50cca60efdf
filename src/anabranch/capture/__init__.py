"""Plain Python control flow on tensors.

A function's syntax tree is rewritten so that each branch and loop body is a nested function, and
each `if`, loop and call goes through `runtime`. On plain values that does what Python does. On a
symbolic tensor it traces the pieces and stages a case or a loop. In reading order:

    source, syntax, expressions, statements   the rewrite, done once for each code object
    sizes, updates                            where the text looks for None, and what `+=` means
    entry, calls                              which functions get rewritten, as they are called
    state, activity, aliases                  finding, and undoing, what traced code changed
    merging, branches, matching               joining the paths through a function
    iterables, loops, carrying                unrolling a loop or compiling it
    exactness, growth                         Python's integers, in a loop that has only 64 bits
    substitutes, containers, text, exceptions built-in functions, indexing, printing, raising

The rule throughout: the result is what Python would give, or a `Refusal` that names the line.
"""

from anabranch.capture.entry import capture, shorten_traceback

__all__ = ["capture", "shorten_traceback"]
