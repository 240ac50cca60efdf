"""The public array functions: those that each of these files lists in its `__all__`."""

from anabranch.arrays.arithmetic import *
from anabranch.arrays.creation import *
from anabranch.arrays.dtypes import *
from anabranch.arrays.einsum import *
from anabranch.arrays.exponentials import *
from anabranch.arrays.gathering import *
from anabranch.arrays.logic import *
from anabranch.arrays.manipulation import *
from anabranch.arrays.products import *
from anabranch.arrays.reductions import *
from anabranch.arrays.slices import *
from anabranch.arrays.sorting import *
