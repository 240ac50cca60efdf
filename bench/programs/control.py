"""Optimal control and Markov decision processes."""

import numpy as np

from harness.workloads import workload
from programs.common import logsumexp, real, scaled


def riccati_inputs(rng, size):
    dynamics = np.eye(12) + 0.05 * rng.standard_normal((12, 12))
    return dynamics, 0.3 * rng.standard_normal((12, 4)), 1 + rng.random((scaled(1500, size), 12))


@workload(riccati_inputs, tol=1e-7)
def riccati(b, dynamics, controls, penalties):
    """The gains of a linear-quadratic regulator with 12 states and 4 controls."""
    xp = b.np

    def step(value, penalty):
        reach = xp.matmul(controls.T, value)
        curvature = xp.eye(4, dtype=xp.float64) + xp.matmul(reach, controls)
        gain = xp.linalg.solve(curvature, xp.matmul(reach, dynamics))
        closed = dynamics - xp.matmul(controls, gain)
        value = xp.matmul(dynamics.T, xp.matmul(value, closed))
        return 0.5 * (value + value.T) + xp.eye(12, dtype=xp.float64) * penalty, gain

    return b.scan(step, xp.eye(12, dtype=xp.float64), penalties)


def value_inputs(rng, size):
    n = scaled(600, size)
    return rng.random((n, 4)), rng.integers(0, n, (n, 4, 5)), rng.dirichlet(np.ones(5), (n, 4))


@workload(value_inputs, tol=1e-7)
def value_iteration(b, rewards, successors, chances):
    """Solves a Markov decision process whose 4 actions each lead to one of 5 states."""
    xp = b.np

    def action_values(value):
        later = xp.reshape(xp.take(value, xp.reshape(successors, (-1,))), successors.shape)
        return rewards + 0.95 * xp.sum(chances * later, axis=2)

    def improve(value, _):
        new = xp.max(action_values(value), axis=1)
        return new, xp.max(xp.abs(new - value))

    init = xp.zeros(rewards.shape[:1], dtype=xp.float64), real(b, 1)
    value, _ = b.while_loop(lambda _, change: change > 1e-6, improve, init)
    return value, xp.argmax(action_values(value), axis=1)


def policy_inputs(rng, size):
    rewards = rng.standard_normal((scaled(60, size), 29, 5))
    return rng.dirichlet(np.full(29, 0.1), (29, 5)), rewards


@workload(policy_inputs, tol=1e-8)
def policy_iteration(b, transitions, rewards):
    """vmap of policy iteration on 29 states, with a linear solve until the policy holds."""
    xp, n = b.np, transitions.shape[0]

    def plan(reward):
        def improve(policy, value, _):
            moves = xp.take_along_axis(transitions, policy[:, None, None], axis=1)[:, 0, :]
            gains = xp.take_along_axis(reward, policy[:, None], axis=1)[:, 0]
            value = xp.linalg.solve(xp.eye(n, dtype=xp.float64) - 0.95 * moves, gains)
            new = xp.argmax(reward + 0.95 * xp.tensordot(transitions, value, axes=1), axis=1)
            return new, value, xp.any(new != policy)

        init = xp.zeros((n,), dtype=xp.int64), xp.zeros((n,), dtype=xp.float64), xp.asarray(True)
        return b.while_loop(lambda p, v, changed: changed, improve, init)[:2]

    return b.vmap(plan)(rewards)


def bellman_inputs(rng, size):
    n = scaled(64, size**0.5)
    return rng.standard_normal((n, 6)), rng.dirichlet(np.full(n, 0.2), (n, 6))


@workload(bellman_inputs, tol=1e-6, bound=lambda size: 500)
def bellman_grad(b, rewards, transitions):
    """The gradient for the rewards through soft value iteration, run until it settles."""
    xp = b.np

    def loss(rewards):
        def backup(value, _):
            new = logsumexp(xp, rewards + 0.95 * (transitions @ value), 1)
            return new, xp.max(xp.abs(new - value))

        init = xp.zeros_like(rewards[:, 0]), real(b, 1)
        return xp.sum(b.while_loop(lambda _, change: change > 1e-8, backup, init)[0] ** 2)

    return (b.grad(loss)(rewards),)


def savings_inputs(rng, size):
    assets = np.linspace(0, 1, scaled(201, size)) ** 2 * 30
    return assets, np.linspace(0.5, 2, 7), rng.dirichlet(np.ones(7), 7)


@workload(savings_inputs, tol=1e-6)
def savings_policy(b, assets, incomes, chances):
    """The endogenous grid method: a fixed point of interpolation by searchsorted."""
    xp, n = b.np, assets.shape[0]
    cash = 1.03 * assets[None, :] + incomes[:, None]

    def interpolate(x, knots, values):
        i = xp.clip(xp.searchsorted(knots, x), 1, n - 1)
        x0, x1, y0, y1 = (xp.take(a, j) for a in (knots, values) for j in (i - 1, i))
        return y0 + (y1 - y0) * (x - x0) / (x1 - x0)

    def update(spending, _):
        today = (0.96 * 1.03 * (chances @ spending**-2.0)) ** -0.5
        new = xp.minimum(b.vmap(interpolate)(cash, today + assets, today), cash)
        return new, xp.max(xp.abs(new - spending))

    return b.while_loop(lambda _, change: change > 1e-9, update, (cash, real(b, 1)))[:1]
