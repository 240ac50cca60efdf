"""A compiler and runtime for tensor programs whose control flow depends on data."""

from anabranch import collective as collective
from anabranch import linalg as linalg
from anabranch import random as random
from anabranch import tree as tree
from anabranch.distributed.public import *
from anabranch.formats.public import *
from anabranch.frontend.public import *
from anabranch.ops.arrays.public import *
from anabranch.ops.public import *
