"""The primitives, by family. Each definition holds the type rule, the kernel and the derivative.

Operands whose sizes must agree may have different unknown sizes: the engines compare them.
"""

from anabranch.primitives import effects, elementwise, indexing, layout, lists, reductions  # noqa: F401
