"""From the IR to LLVM text.

Scalars are registers. Any other tensor is an expression (`expressions`) that is computed only when
memory is needed, by a vectorised loop nest (`nests`), so views are free and elementwise chains
fuse. A `Frame` follows which values still read which memory: that is what frees buffers and lets
an update happen in place. `rules/` has one rule for each primitive.
"""
