import pytest

from fuzz.engines import check
from fuzz.programs import Generator


@pytest.mark.parametrize("first", range(0, 300, 25))
def test_the_engines_agree_on_random_programs(first):
    for seed in range(first, first + 25):
        check(Generator(seed), seed)
