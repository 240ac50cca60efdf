"""Runs a frozen TensorFlow 1 model, loop and all, without TensorFlow.

The model is a small recurrent network that has learnt Roman numerals (see `make_model.py`).

    python examples/run_model.py 1994 2026
"""

import sys
from pathlib import Path

import anabranch as ab

numbers = [int(word) for word in sys.argv[1:]] or [4, 42, 1066, 1994, 3888]
if not all(1 <= number <= 3999 for number in numbers):
    sys.exit("Roman numerals go from 1 to 3999.")

model = ab.load(Path(__file__).with_name("roman.pb"))
rows = model.run("letters:0", {"numbers:0": numbers})

for number, codes in zip(numbers, rows, strict=True):
    numeral = bytes(codes.tolist()).partition(b"\0")[0].decode()
    print(f"{number:>4}  {numeral}")
