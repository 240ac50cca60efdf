"""What the transforms return can be sent to another process."""

import multiprocessing
import pickle

import numpy as np
import pytest

import anabranch as ab

X = np.array([0.5, 2.0])


def cubes(x):
    return ab.sum(x**3)


@ab.function
@ab.vmap
@ab.grad
def decorated(x):
    return x**3


@ab.custom_jvp
def with_a_jvp(x):
    return x


@with_a_jvp.defjvp
def steep(primals, tangents):
    return primals[0], 7 * tangents[0]


def keep(x):
    return cubes(x), x


def pull(x, cotangent):
    return (cotangent * x,)


def push(tangent, result, x):
    return ab.sum(tangent)


def with_a_vjp():
    function = ab.custom_vjp(cubes)
    function.defvjp(keep, pull)
    return function


def with_jvps():
    function = ab.custom_jvp(cubes)
    function.defjvps(push)
    return function


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (ab.grad(cubes), 3 * X**2),
        (ab.value_and_grad(ab.checkpoint(cubes), (0,)), (np.sum(X**3), (3 * X**2,))),
        (ab.hessian(ab.function(cubes, engine="reference")), np.diag(6 * X)),
        (ab.function(ab.vmap(ab.sin, -1)), np.sin(X)),
        (decorated, 3 * X**2),
        (ab.vmap(ab.grad(with_a_jvp)), np.full(2, 7)),
        (ab.grad(with_a_vjp()), X),
        (ab.grad(with_jvps()), np.ones(2)),
    ],
)
def test_a_transformed_function_pickles(function, expected):
    ab.tree.map(np.testing.assert_allclose, pickle.loads(pickle.dumps(function))(X), expected)


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_pool_of_processes_takes_a_gradient():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map(ab.grad(cubes), [1.0, 2.0]) == [3, 12]
