"""Kepler's equation, solved by a Python loop that compiles to native code."""

import numpy as np

import anabranch as ab


@ab.function
def eccentric_anomaly(mean_anomaly, eccentricity):
    """Newton's method on E - e sin E = M, for however many steps it takes."""
    angle, steps = np.pi, 0
    while abs(error := angle - eccentricity * ab.sin(angle) - mean_anomaly) > 1e-13:
        angle -= error / (1 - eccentricity * ab.cos(angle))
        steps += 1
    return angle, steps


ORBITS = {"Earth": 0.0167, "Mercury": 0.2056, "Halley's comet": 0.967}
MEAN_ANOMALY = 0.3

# The gradient goes back through the loop, which has no bound on its length.
sensitivity = ab.grad(lambda e: eccentric_anomaly(MEAN_ANOMALY, e)[0])

print(f"Kepler's equation at a mean anomaly of {MEAN_ANOMALY}")
print(f"{'orbit':16}{'e':>8}{'E':>12}{'steps':>7}{'dE/de':>10}")
for name, eccentricity in ORBITS.items():
    angle, steps = eccentric_anomaly(MEAN_ANOMALY, eccentricity)
    print(f"{name:16}{eccentricity:8.4f}{angle:12.8f}{steps:7d}{sensitivity(eccentricity):10.5f}")
