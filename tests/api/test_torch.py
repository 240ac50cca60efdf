import numpy as np
import pytest
from numpy.testing import assert_allclose

import anabranch as ab

pytestmark = pytest.mark.peers


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def relax(u, rate, sweeps):
    for _ in range(sweeps):
        for i in range(1, len(u) - 1):
            if u[i] > 0:
                u[i] += rate * np.tanh(u[i - 1] + u[i + 1])
    return u, (u * u).sum()


def test_gradcheck_passes_to_second_order(torch, engine):
    f = ab.to_torch(ab.function(relax, engine=engine))
    u = torch.tensor([0.3, 0.8, -0.5, 1.2, 0.1], dtype=torch.float64, requires_grad=True)
    rate = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)
    assert_allclose(f(u, rate, 3)[0].detach(), relax(np.array(u.tolist()), 0.4, 3)[0])
    assert u[1] == 0.8
    assert torch.autograd.gradcheck(f, (u, rate, 3))
    assert torch.autograd.gradgradcheck(f, (u, rate, 2))


def test_structures_ints_and_sizes_that_depend_on_the_data(torch):
    def summary(params, axis):
        x = params["x"]
        return {"kept": x[x > 0] * params["y"].sum(axis)[0], "best": x.argmax(), "same": [x, x]}

    x = torch.tensor([1.0, -2, 3], requires_grad=True)
    found = ab.to_torch(summary)({"x": x, "y": torch.ones(2, 3).T}, axis=1)
    assert (found["kept"].tolist(), found["kept"].dtype) == ([2, 6], torch.float32)
    assert (found["best"], found["best"].requires_grad) == (2, False)
    (found["kept"].sum() + sum(found["same"]).sum()).backward()
    assert x.grad.tolist() == [4, 2, 4]


def test_one_tensor_may_be_given_twice(torch):
    f, x = ab.to_torch(lambda a, b: a @ b), torch.tensor([1.0, 2], requires_grad=True)
    assert torch.autograd.grad(f(x, x), x)[0].tolist() == [2, 4]
    assert torch.autograd.grad(f(x, x.detach()), x)[0].tolist() == [1, 2]


def test_a_pullback_sees_what_its_call_captured(torch):
    weights, x = np.array([1.0, 2]), torch.ones(2, dtype=torch.float64, requires_grad=True)
    f = ab.to_torch(lambda x: x @ weights)
    first = f(x)
    weights *= 10
    (first + f(x)).backward()
    assert x.grad.tolist() == [11, 22]


def test_what_would_give_a_wrong_gradient_is_refused(torch):
    count, rng, x = ab.Variable(0.0), np.random.default_rng(0), torch.ones(2, requires_grad=True)
    with pytest.raises(ab.UnsupportedError, match="changes a Variable"):
        ab.to_torch(lambda x: count.assign_add(1.0) * x)(x)
    noisy = ab.to_torch(lambda x: x.sum() * rng.normal())(x)
    with pytest.raises(ab.UnsupportedError, match="again"):
        noisy.backward()
    with pytest.raises(TypeError, match="needs no gradient"):
        ab.to_torch(lambda y: y * x)(x)


def test_check_nans_is_inherited(torch):
    f = ab.to_torch(ab.function(lambda x: np.sqrt((x * x).sum()), check_nans=True))
    length = f(torch.zeros(2, requires_grad=True))
    with pytest.raises(FloatingPointError, match=r"test_torch\.py"):
        length.backward()


def test_a_compiled_function_reads_and_writes_cpu_tensors(torch, engine):
    f = ab.function(relax, engine=engine)
    whole = torch.linspace(-1, 2, 12, dtype=torch.float64)
    expected = whole.numpy().copy()
    for part in [slice(6), slice(6), slice(None, None, 2)]:
        assert_allclose(f(whole[part], 0.4, 2)[1], relax(expected[part], 0.4, 2)[1])
        assert_allclose(whole, expected)
    assert_allclose(ab.grad(lambda x: x @ x)(whole), 2 * expected)
    with pytest.raises(TypeError, match="detach"):
        f(whole.requires_grad_(), 0.4, 2)
