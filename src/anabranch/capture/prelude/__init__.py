"""Containers whose size is known only at run time, written in the Python that we compile.

These files are never run by Python. The interpreter traces them as it does the user's code, and
gives each of their lines the origin of the user's line that led there.
"""
