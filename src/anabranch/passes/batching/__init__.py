"""Faster ways to run a `map` than one element at a time, and loops than one whole batch at a time.

`variation` finds what differs between elements, `strategy` picks a way by a cost model, and `lanes`
with `rules` rewrites the body to take many elements at once. `tiling` goes the other way.
"""
