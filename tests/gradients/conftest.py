import functools

import pytest

import anabranch as ab


@pytest.fixture
def compiled(engine):
    """`ab.function` for the engine under test. A transform of its result keeps that engine."""
    return functools.partial(ab.function, engine=engine)
