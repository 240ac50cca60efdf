"""Prints `backends/llvm/kernels/math/coefficients.py`.

Each polynomial is the one of lowest degree whose weighted error is below a fraction of an ulp,
found by Remez's exchange algorithm on a grid, in decimal arithmetic.
"""

import math
from decimal import Decimal, getcontext
from itertools import count, groupby

getcontext().prec = 150
ONE = Decimal(1)
GRID = 400


def series(term):
    total = Decimal(0)
    for n in count():
        step = term(n)
        total += step
        if n > 3 and abs(step) < Decimal("1e-140"):
            return total


def arctan(x):
    return series(lambda n: (-1) ** n * x ** (2 * n + 1) / (2 * n + 1))


PI = 16 * arctan(ONE / 5) - 4 * arctan(ONE / 239)


def erf_over_x(z):
    return 2 / PI.sqrt() * series(lambda n: (-z) ** n / (math.factorial(n) * (2 * n + 1)))


def erfc(x):
    return 1 - x * erf_over_x(x * x)


def scaled_erfc(q):
    x = 2 * q / (1 - q)
    return (x + 2) * (x * x).exp() * erfc(x)


def taylor(coefficient):
    return lambda x: series(lambda n: coefficient(n) * x**n)


def solve(rows):
    """Gauss-Jordan elimination on an augmented matrix."""
    for i in range(len(rows)):
        pivot = max(range(i, len(rows)), key=lambda r: abs(rows[r][i]))
        rows[i], rows[pivot] = rows[pivot], rows[i]
        rows[i] = [entry / rows[i][i] for entry in rows[i]]
        for r, row in enumerate(rows):
            if r != i:
                rows[r] = [
                    entry - row[i] * other for entry, other in zip(row, rows[i], strict=True)
                ]
    return [row[-1] for row in rows]


def remez(points, terms):
    """The coefficients and the largest error, for `points` of (x, value, weight)."""
    chosen = [points[i * (len(points) - 1) // terms] for i in range(terms + 1)]
    for _ in range(25):
        *coefficients, level = solve(
            [
                [*(x**n for n in range(terms)), (-1) ** i / weight, value]
                for i, (x, value, weight) in enumerate(chosen)
            ]
        )
        errors = [
            (
                weight * (sum(c * x**n for n, c in enumerate(coefficients)) - value),
                (x, value, weight),
            )
            for x, value, weight in points
        ]
        runs = groupby(errors, key=lambda error: error[0] > 0)
        peaks = [max((abs(error), point) for error, point in run) for _, run in runs]
        while len(peaks) > terms + 1:
            peaks.pop(0 if peaks[0] < peaks[-1] else -1)
        chosen, worst = [point for _, point in peaks], max(abs(error) for error, _ in errors)
        if worst < abs(level) * Decimal("1.01"):
            break
    return coefficients, worst


def fit(function, weight, low, high, tolerance):
    angles = (math.pi * (i + 0.5) / GRID for i in range(GRID))
    xs = [Decimal(low + (high - low) * (1 - math.cos(angle)) / 2) for angle in angles]
    points = [(x, function(x), weight(x)) for x in xs]
    for terms in count(2):
        coefficients, error = remez(points, terms)
        if error < tolerance:
            return tuple(map(float, coefficients))


def polynomials(bits):
    """Name, meaning, function, weight, interval and the tolerance in ulps."""
    log_limit = (3 - 2 * math.sqrt(2)) ** 2 * 1.001
    yield (
        "EXP", "exp(r) = 1 + r + r^2 P(r)",
        taylor(lambda n: ONE / math.factorial(n + 2)), abs, -0.348, 0.348, 0.15,
    )  # fmt: skip
    yield (
        "LOG", "log((1 + s) / (1 - s)) = 2s + s^3 P(s^2)",
        taylor(lambda n: 2 * ONE / (2 * n + 3)), lambda z: z / 2, 0, log_limit, 0.1,
    )  # fmt: skip
    if bits == 64:
        yield (
            "LONG_LOG", "log((1 + s) / (1 - s)) = 2s + 2s^3/3 + s^5 P(s^2), to 64 bits",
            taylor(lambda n: 2 * ONE / (2 * n + 5)), lambda z: z * z / 2, 0, log_limit, 1e-4,
        )  # fmt: skip
    yield (
        "SIN", "sin(r) = r + r^3 P(r^2)",
        taylor(lambda n: -ONE * (-1) ** n / math.factorial(2 * n + 3)), abs, 0, 0.64, 0.1,
    )  # fmt: skip
    yield (
        "COS", "cos(r) = 1 + r^2 P(r^2)",
        taylor(lambda n: -ONE * (-1) ** n / math.factorial(2 * n + 2)), abs, 0, 0.64, 0.1,
    )  # fmt: skip
    yield (
        "ATAN", "atan(r) = r + r^3 P(r^2) up to 1",
        lambda z: (2 * arctan(z.sqrt() / (1 + (1 + z).sqrt())) / z.sqrt() - 1) / z, abs, 0, 1, 0.25,
    )  # fmt: skip
    yield (
        "ERF_NEAR", "erf(x) = x + x P(x^2) below 1",
        lambda z: erf_over_x(z) - 1, lambda z: ONE, 0, 1, 0.25,
    )  # fmt: skip
    yield (
        "ERF_FAR", "erf(1 + t) = 1 - exp(P(t))",
        lambda t: erfc(1 + t).ln(), lambda t: erfc(1 + t) + Decimal(2) ** (10 - bits),
        0, 3 if bits == 32 else 5, 0.25,
    )  # fmt: skip
    if bits == 32:
        yield (
            "ERFC", "erfc(x) = exp(-x^2) P(x / (x + 2)) / (x + 2)",
            scaled_erfc, lambda q: 1 / scaled_erfc(q), 0, 0.837, 0.25,
        )  # fmt: skip


def pieces(number, rounded, how_many):
    """Floats whose sum is `number`, each holding what the earlier ones leave."""
    parts = []
    for _ in range(how_many):
        parts.append(rounded(number - sum(map(Decimal, parts))))
    return tuple(parts)


def keep_bits(bits):
    def rounded(number):
        fraction, exponent = math.frexp(number)
        return math.ldexp(round(math.ldexp(fraction, bits)), exponent - bits)

    return rounded


def main():
    tables = {}
    for bits, precision in ((32, 24), (64, 53)):
        for name, meaning, function, weight, low, high, ulps in polynomials(bits):
            tolerance = Decimal(ulps * 2.0**-precision)
            tables.setdefault((name, meaning), {})[bits] = fit(
                function, weight, low, high, tolerance
            )
        short = keep_bits(precision - (9 if bits == 32 else 12))(Decimal(2).ln())
        rest = keep_bits(precision)(Decimal(2).ln() - Decimal(short))
        meaning = "log(2) as a sum, whose first part times any exponent is exact"
        tables.setdefault(("LN2", meaning), {})[bits] = short, rest
        half_pi = pieces(PI / 2, keep_bits(precision), 3)
        tables.setdefault(("HALF_PI", "pi / 2 as a sum"), {})[bits] = half_pi
    print('"""Written by `tools/fit_polynomials.py`. By float width; lowest degree first."""')
    for (name, meaning), table in tables.items():
        print(f"\n# {meaning}\n{name}: dict[int, tuple[float, ...]] = {table}")


if __name__ == "__main__":
    main()
