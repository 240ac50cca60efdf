"""Faster ways to run a `map` than one element at a time, and loops than one whole batch at a time.

`divergence` finds what differs between elements, `strategy` picks a way by cost, and `vectoriser`
with `rules` rewrites the body to take many elements at once. `tiling` goes the other way.
`parallelising` makes maps out of loops, under a guard from `versioning`.
"""
