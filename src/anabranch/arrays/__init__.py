"""The array functions of the Array API standard, and a few more for use inside the package."""

from anabranch.arrays import linalg as linalg
from anabranch.arrays.arithmetic import stop_gradient as stop_gradient
from anabranch.arrays.dtypes import bitcast as bitcast
from anabranch.arrays.dtypes import whole_number as whole_number
from anabranch.arrays.gathering import gather as gather
from anabranch.arrays.gathering import scatter as scatter
from anabranch.arrays.indexing import getitem as getitem
from anabranch.arrays.indexing import update as update
from anabranch.arrays.manipulation import transpose as transpose
from anabranch.arrays.products import dot as dot
from anabranch.arrays.products import outer as outer
from anabranch.arrays.public import *  # noqa: F403
from anabranch.arrays.reductions import reduce as reduce
from anabranch.arrays.slices import pad as pad
from anabranch.arrays.slices import windows as windows
