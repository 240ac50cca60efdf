"""Solves one linear system over several ranks, each of which holds some of its rows.

    mpiexec -n 2 python examples/two_ranks.py

The conjugate gradient loop is compiled whole, collectives included, and ends when the residual
that the ranks share is small. Without `mpiexec`, one process holds all the rows.
"""

import numpy as np

import anabranch as ab
from anabranch.collective import all_gather, all_reduce, rank, size

ROWS_A_RANK = 200


def dot(a, b):
    return all_reduce(a @ b, size(), group_key=1, instance_key=1)


def whole(part):
    return all_gather(part, size(), group_key=1, instance_key=2)


@ab.function
def solve(rows, b):
    x, residual, direction = ab.zeros_like(b), b, b
    error, steps = dot(b, b), 0
    while error > 1e-20:
        image = rows @ whole(direction)
        length = error / dot(direction, image)
        x = x + length * direction
        residual = residual - length * image
        previous, error = error, dot(residual, residual)
        direction = residual + error / previous * direction
        steps += 1
    return whole(x), steps


def main():
    n = ROWS_A_RANK * size()
    rng = np.random.default_rng(0)  # the same problem on every rank
    noise, b = rng.normal(size=(n, n)), rng.normal(size=n)
    matrix = noise @ noise.T / n + np.eye(n)
    mine = slice(rank() * ROWS_A_RANK, (rank() + 1) * ROWS_A_RANK)

    x, steps = solve(matrix[mine], b[mine])

    if rank() == 0:
        worst = np.abs(matrix @ x.numpy() - b).max()
        print(f"{n} unknowns on {size()} rank(s): {steps} steps, largest residual {worst:.1e}")


if __name__ == "__main__":
    main()
