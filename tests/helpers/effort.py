"""The one switch that lengthens a test run.

ANABRANCH_TEST_EFFORT=N runs N times as many random programs. Above 1, the tests that would compile
only a sample of their cases compile them all.
"""

import os

EFFORT = int(os.environ.get("ANABRANCH_TEST_EFFORT", "1"))
