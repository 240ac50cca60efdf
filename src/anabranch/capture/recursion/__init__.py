"""Functions that call themselves, directly or through others.

inlining      inlines the calls while that is cheap, and decides when to compile them
interface     makes operands of the arguments, the result and what the function writes to
signature     finds the types of those operands, and has the body lowered to a loop
"""
