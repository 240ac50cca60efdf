"""Lowers a recursive function to one loop over an explicit stack, as soon as it is traced.

`blocks` cuts its body at the recursive calls, and `stack_machine` stages the loop. No other pass,
engine or exporter meets recursion.
"""
