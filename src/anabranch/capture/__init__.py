"""Plain Python and NumPy, traced by interpreting their syntax trees.

The rule throughout: the result is what Python would give, or a refusal that names the line.

    source, syntax, frames                      a function's tree, its names and its variables
    expressions, statements, patterns,          the interpreter
      generators, sourceless, calls
    heap, objects, values, views, elements      objects and arrays, with a journal of writes
    operators, attributes, containers,          what Python's operations do to them
      protocols, methods, iterables
    layout, branches, carrying, loops,          how paths meet, and which objects are then one
      aliasing, forms
    recursion                                   functions that call themselves
    outside, overlays, guards                   what the call reads from outside, and assumes of it
    recipes, outcome                            what it returns, and leaves there
    libraries, library_calls, numpy_calls,      calls of code that is not the user's
      substitutes, enclosures
    effects, text, raising, errors, tracebacks  prints, strings and errors
    constants, session                          tracing again with more known
"""
