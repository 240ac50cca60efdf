"""The array functions of the Array API standard, and a few more for use inside the package."""

from anabranch.ops.arrays import linalg as linalg
from anabranch.ops.arrays.arithmetic import stop_gradient as stop_gradient
from anabranch.ops.arrays.dtypes import bitcast as bitcast
from anabranch.ops.arrays.dtypes import whole_number as whole_number
from anabranch.ops.arrays.gathering import gather as gather
from anabranch.ops.arrays.gathering import scatter as scatter
from anabranch.ops.arrays.indexing import getitem as getitem
from anabranch.ops.arrays.indexing import update as update
from anabranch.ops.arrays.manipulation import transpose as transpose
from anabranch.ops.arrays.products import dot as dot
from anabranch.ops.arrays.products import outer as outer
from anabranch.ops.arrays.public import *  # noqa: F403
from anabranch.ops.arrays.reductions import reduce as reduce
from anabranch.ops.arrays.slices import pad as pad
from anabranch.ops.arrays.slices import windows as windows
