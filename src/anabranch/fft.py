"""Fourier transforms."""

from anabranch.arrays.fft import *  # noqa: F403
from anabranch.arrays.fft import __all__ as __all__
from anabranch.arrays.host import expose_functions as _expose

_expose(globals(), __all__)
