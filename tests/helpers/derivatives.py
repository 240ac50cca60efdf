"""Checks first and second derivatives, in every order of the modes, against finite differences."""

import numpy as np

import anabranch as ab

STEP = 1e-6


def score(result, xp=ab):
    """A scalar that every float of `result` matters to, and not linearly."""
    flat = xp.concat([xp.reshape(leaf, (-1,)) for leaf in ab.tree.leaves(result)])
    weights = xp.cos(xp.cumulative_sum(xp.ones_like(flat)))
    return xp.sum(weights * flat + 0.25 * flat * flat)


def dot(first, second, xp=ab):
    return sum(xp.sum(a * b) for a, b in zip(first, second, strict=True))


def check_derivatives(f, args, engine, *, order=2, any_size=False, oracle=None):
    """`oracle` is `f` in plain NumPy. Without one, the differences are of `f` itself."""
    args = tuple(np.asarray(arg, np.float64) for arg in args)
    rng = np.random.default_rng(0)
    direction = tuple(rng.standard_normal(arg.shape) for arg in args)

    def derivatives(xs, vs):
        def scalar(xs):
            return score(f(*xs))

        def along(fn):
            return lambda xs: ab.jvp(fn, (xs,), (vs,))[1]

        gradient = ab.grad(scalar)
        found = {"value": scalar(xs), "forward": along(scalar)(xs), "reverse": gradient(xs)}
        if order == 2:
            found["forward twice"] = along(along(scalar))(xs)
            found["forward of reverse"] = along(gradient)(xs)
            found["reverse of forward"] = ab.grad(along(scalar))(xs)
            found["reverse twice"] = ab.grad(lambda xs: dot(gradient(xs), vs))(xs)
        return found

    specs = tuple(ab.TensorSpec((None,) * arg.ndim, np.float64) for arg in args)
    compiled = ab.function(
        derivatives, engine=engine, input_signature=[specs, specs] if any_size else None
    )
    points = [
        tuple(x + step * v for x, v in zip(args, direction, strict=True))
        for step in (0, STEP, -STEP)
    ]
    here, ahead, behind = (ab.tree.map(np.array, compiled(xs, direction)) for xs in points)
    values = [score(oracle(*xs), np) for xs in points] if oracle else []
    value, above, below = values or [each["value"] for each in (here, ahead, behind)]

    def expect(found, wanted, what):
        scale = max(1, abs(value), np.abs(wanted).max(initial=0))
        assert np.shape(found) == np.shape(wanted), what
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-6 * scale, equal_nan=False, err_msg=what)

    expect(here["value"], value, "value")
    slope = (above - below) / (2 * STEP)
    expect(here["forward"], slope, "forward")
    assert [g.shape for g in here["reverse"]] == [arg.shape for arg in args]
    expect(dot(here["reverse"], direction, np), slope, "reverse")
    if order == 2:
        pairs = zip(ahead["reverse"], behind["reverse"], strict=True)
        curvature = [(a - b) / (2 * STEP) for a, b in pairs]
        expect(here["forward twice"], dot(curvature, direction, np), "forward twice")
        for what in "forward of reverse", "reverse of forward", "reverse twice":
            for found, wanted in zip(here[what], curvature, strict=True):
                expect(found, wanted, what)
