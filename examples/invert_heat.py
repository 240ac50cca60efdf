"""Finds a flaw in a rod from a few thermometers, by differentiating a solver of the heat equation.

The solver is plain NumPy that writes in place. It runs uncompiled to make the measurements, and
compiled, with its gradient, inside SciPy's optimiser. The plot needs matplotlib.

    python examples/invert_heat.py [heat.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import anabranch as ab

CELLS, READINGS, STEPS_BETWEEN = 60, 40, 100
SENSORS = np.arange(3, CELLS, 6)
STEP = 0.2  # dt / dx**2, which is stable for a conductivity of up to 2.5
NOISE, SMOOTHING = 0.001, 0.003


def conduct(u, conductivity):
    """One explicit step. The ends keep their temperatures."""
    flux = conductivity * (u[1:] - u[:-1])
    u[1:-1] += STEP * (flux[1:] - flux[:-1])


def simulate(conductivity):
    """What the sensors read while one end is heated, and later the other in its place."""
    u = np.zeros(CELLS + 1)
    readings = np.empty((READINGS, len(SENSORS)))
    for reading in range(READINGS):
        if reading < READINGS // 2:
            u[0], u[-1] = 1, 0
        else:
            u[0], u[-1] = 0, 1
        for _ in range(STEPS_BETWEEN):
            conduct(u, conductivity)
        readings[reading] = u[SENSORS]
    return readings


def misfit(conductivity, measured):
    roughness = np.sum(np.diff(conductivity) ** 2)
    return np.sum((simulate(conductivity) - measured) ** 2) + SMOOTHING * roughness


places = (np.arange(CELLS) + 0.5) / CELLS
truth = 1 - 0.7 * np.exp(-(((places - 0.6) / 0.12) ** 2))
measured = simulate(truth) + NOISE * np.random.default_rng(0).normal(size=(READINGS, len(SENSORS)))

guess = np.ones(CELLS)
best = minimize(ab.value_and_grad(misfit), guess, (measured,), jac=True, bounds=[(0.05, 2)] * CELLS)
recovered = best.x
print(f"largest error {abs(recovered - truth).max():.3f} after {best.nfev} gradients")

figure, (rod, sensors) = plt.subplots(2, layout="constrained")
rod.plot(places, truth, color="black", label="true")
rod.plot(places, guess, ":", color="gray", label="first guess")
rod.plot(places, recovered, label="recovered")
rod.set(xlabel="position", ylabel="conductivity")
rod.legend()
sensors.plot(measured, "o", color="black", markersize=2)
sensors.plot(simulate(recovered), color="C0", linewidth=1)
sensors.set(xlabel="reading", ylabel="temperature")
path = sys.argv[1] if len(sys.argv) > 1 else "heat.png"
figure.savefig(path)
print(f"wrote {path}")
