"""The Numba twins of `control.py`."""

import numpy as np

from programs.common import HUGE
from programs.common_numba import eliminate, inlined, njit, u64


@njit
def riccati(dynamics, controls, penalties):
    n, m = 12, 4  # constants, so that LLVM unrolls the loops
    value, gains = np.eye(n), np.empty((len(penalties), m, n))
    reach, curvature = np.empty((m, n)), np.empty((m, m))
    closed, half = np.empty((n, n)), np.empty((n, n))
    controls_t, dynamics_t = controls.T.copy(), dynamics.T.copy()
    for t in range(len(penalties)):
        gain = gains[t]
        np.dot(controls_t, value, reach)
        np.dot(reach, controls, curvature)
        np.dot(reach, dynamics, gain)
        for k in range(m):  # Gauss-Jordan; a positive definite matrix needs no pivoting
            scale = 1 / (curvature[k, k] + 1)
            for j in range(m):
                curvature[k, j] *= scale
            for j in range(n):
                gain[k, j] *= scale
            for i in range(m):
                if i != k:
                    factor = curvature[i, k]
                    for j in range(k + 1, m):
                        curvature[i, j] -= factor * curvature[k, j]
                    for j in range(n):
                        gain[i, j] -= factor * gain[k, j]
        np.dot(controls, gain, closed)
        for i in range(n):
            for j in range(n):
                closed[i, j] = dynamics[i, j] - closed[i, j]
        np.dot(value, closed, half)
        np.dot(dynamics_t, half, value)
        for i in range(n):
            value[i, i] += penalties[t, i]
            for j in range(i):
                value[i, j] = value[j, i] = 0.5 * (value[i, j] + value[j, i])
    return value, gains


@inlined
def action_value(rewards, successors, chances, value, state, action):
    later = 0.0
    for k in range(5):
        later += chances[state, action, k] * value[u64(successors[state, action, k])]
    return rewards[state, action] + 0.95 * later


@njit
def value_iteration(rewards, successors, chances):
    n, change = len(rewards), 1.0
    value, new, policy = np.zeros(n), np.empty(n), np.empty(n, np.int64)
    while change > 1e-6:
        change = 0.0
        for state in range(n):
            best = -1e30
            for action in range(4):
                best = max(best, action_value(rewards, successors, chances, value, state, action))
            new[state], change = best, max(change, abs(best - value[state]))
        value, new = new, value
    for state in range(n):
        best = -1e30
        for action in range(4):
            worth = action_value(rewards, successors, chances, value, state, action)
            if worth > best:
                best, policy[state] = worth, action
    return value, policy


@njit
def policy_iteration(transitions, rewards):
    count, n, actions = rewards.shape
    policies, values, a = np.zeros((count, n), np.int64), np.empty((count, n)), np.empty((n, n))
    for s in range(count):
        policy, value, changed = policies[s], values[s], True
        while changed:
            for i in range(n):
                value[i], moves = rewards[s, i, policy[i]], transitions[i, policy[i]]
                for j in range(n):
                    a[i, j] = -0.95 * moves[j]
                a[i, i] += 1
            eliminate(a, value.reshape(n, 1), n, 1)
            changed = False
            for i in range(n):
                best, choice = -HUGE, 0
                for k in range(actions):
                    total = 0.0
                    for j in range(n):
                        total += transitions[i, k, j] * value[j]
                    total = rewards[s, i, k] + 0.95 * total
                    if total > best:
                        best, choice = total, k
                changed |= choice != policy[i]
                policy[i] = choice
    return policies, values


@njit
def bellman_grad(rewards, transitions):
    n, actions = rewards.shape
    flat, value, change = transitions.reshape(-1, n), np.zeros(n), 1.0
    policies = [rewards for _ in range(0)]
    while change > 1e-8:
        q, change = (flat @ value).reshape(n, actions), 0.0
        for s in range(n):
            top, total = -HUGE, 0.0
            for a in range(actions):
                q[s, a] = rewards[s, a] + 0.95 * q[s, a]
                top = max(top, q[s, a])
            for a in range(actions):
                q[s, a] = np.exp(q[s, a] - top)
                total += q[s, a]
            for a in range(actions):
                q[s, a] /= total
            new = top + np.log(total)
            change, value[s] = max(change, abs(new - value[s])), new
        policies.append(q)
    g, grad = 2 * value, np.zeros_like(rewards)
    while policies:
        q = policies.pop()
        for s in range(n):
            for a in range(actions):
                grad[s, a] += q[s, a] * g[s]
                q[s, a] *= 0.95 * g[s]
        g = q.ravel() @ flat
    return (grad,)


@njit
def savings_policy(assets, incomes, chances):
    n, m, change = len(assets), len(incomes), 1.0
    cash = 1.03 * assets.reshape(1, n) + incomes.reshape(m, 1)
    spending, knots = cash.copy(), np.empty(n)
    while change > 1e-9:
        today, change = 1 / np.sqrt(0.96 * 1.03 * (chances @ (1 / (spending * spending)))), 0.0
        for s in range(m):
            for j in range(n):
                knots[j] = today[s, j] + assets[j]
            found = np.searchsorted(knots, cash[s])
            for j in range(n):
                i = min(max(found[j], 1), n - 1)
                share = (cash[s, j] - knots[i - 1]) / (knots[i] - knots[i - 1])
                new = min(today[s, i - 1] + (today[s, i] - today[s, i - 1]) * share, cash[s, j])
                change, spending[s, j] = max(change, abs(new - spending[s, j])), new
    return (spending,)
