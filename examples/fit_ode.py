"""Fits the rates of a predator and prey model to noisy counts, through an adaptive solver.

The solver takes as many steps as its tolerance asks for, and throws away those that miss it. Both
depend on the rates, and the derivatives need no bound on either. The plot needs matplotlib.

    python examples/fit_ode.py [fit.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import anabranch as ab

TOLERANCE = 1e-7
START = np.array([10.0, 5.0])
TRUE_RATES = np.array([1.1, 0.4, 0.1, 0.4])


def slope(y, rates):
    birth, predation, growth, death = rates
    prey, predators = y
    return ab.stack([prey * (birth - predation * predators), predators * (growth * prey - death)])


def advance(y, span, rates):
    """The state after `span`, by Bogacki and Shampine's third-order pair."""
    t, h = 0.0, 0.01
    while t < span:
        h = ab.minimum(h, span - t)
        k1 = slope(y, rates)
        k2 = slope(y + h / 2 * k1, rates)
        k3 = slope(y + 3 * h / 4 * k2, rates)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = h * ab.max(abs(-5 * k1 + 6 * k2 + 8 * k3 - 9 * slope(new, rates))) / 72
        if error <= TOLERANCE:
            t, y = t + h, new
        # The step size is the solver's own business, and no part of the answer's derivative.
        h = ab.stop_gradient(h * ab.clip(0.9 * (TOLERANCE / error) ** (1 / 3), 0.2, 5.0))
    return y


@ab.function
def solve(rates, times):
    def to_next_time(y, span):
        y = advance(y, span, rates)
        return y, y

    return ab.scan(to_next_time, START, ab.diff(times, prepend=ab.zeros(1)))[1]


def misfit(log_rates, times, counts):
    return ab.reshape(ab.log(solve(ab.exp(log_rates), times) / counts), (-1,))


def loss(log_rates, times, counts):
    return ab.sum(misfit(log_rates, times, counts) ** 2) / 2


@ab.function
def fit(guess, times, counts):
    """Levenberg and Marquardt's method. The whole search is one compiled call."""
    x, damping, steps, size = ab.log(guess), 100.0, 0, 1.0
    while size > 1e-6 and steps < 100:
        value, gradient = ab.value_and_grad(loss)(x, times, counts)
        jacobian = ab.jacobian(misfit)(x, times, counts)
        step = ab.linalg.solve(jacobian.T @ jacobian + damping * ab.eye(len(x)), gradient)
        if loss(x - step, times, counts) < value:
            x, damping = x - step, damping / 3
        else:
            damping = damping * 3
        steps, size = steps + 1, ab.max(abs(step))
    return ab.exp(x), steps


times = np.linspace(0.5, 20, 40)
noise = np.exp(0.1 * np.random.default_rng(0).standard_normal((len(times), 2)))
counts = solve(TRUE_RATES, times).numpy() * noise
guess = np.array([0.8, 0.3, 0.15, 0.6])
rates, steps = fit(guess, times, counts)
print(f"true rates   {TRUE_RATES}")
print(f"fitted rates {rates.numpy().round(3)} after {steps} steps")

fine = np.linspace(0, 20, 400)
figure, panels = plt.subplots(2, sharex=True, layout="constrained")
for species, (panel, name) in enumerate(zip(panels, ["prey", "predators"], strict=True)):
    panel.plot(times, counts[:, species], "o", color="black", markersize=3, label="counted")
    panel.plot(fine, solve(guess, fine)[:, species], ":", color="gray", label="first guess")
    panel.plot(fine, solve(rates, fine)[:, species], label="fitted")
    panel.set_ylabel(name)
panels[1].set_xlabel("time")
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
path = sys.argv[1] if len(sys.argv) > 1 else "fit.png"
figure.savefig(path)
print(f"wrote {path}")
