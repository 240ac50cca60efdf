"""Turns the JSON files of the `compare` suite into tables of ratios, and a chart."""

import json
import math
import statistics
from pathlib import Path


def ratios(path):
    """For each workload: our time, the fastest peer and its time, and both compile times."""
    for name, records in json.loads(path.read_text())["results"].items():
        ours = records.pop("anabranch")
        finished = {peer: record["run"] for peer, record in records.items() if "run" in record}
        best = min(finished, key=finished.get)
        # A compile time is a difference of two calls, so it is lost where those are much longer.
        jax = records["jax"]
        compiling = jax["compile"] if jax["compile"] > jax["run"] else math.nan
        yield name, ours["run"], best, finished[best], ours["compile"], compiling


def print_table(rows):
    print("\n| program | anabranch, ms | fastest peer, ms | ratio | compile, ms | over JAX's |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, ours, peer, theirs, compiling, jax in rows:
        times = f"{1e3 * ours:.2f} | {1e3 * theirs:.2f} ({peer}) | {ours / theirs:.2f}"
        print(f"| {name} | {times} | {1e3 * compiling:.0f} | {compiling / jax:.2f} |")
    run = statistics.geometric_mean(row[1] / row[3] for row in rows)
    compiling = statistics.geometric_mean(row[4] / row[5] for row in rows if not math.isnan(row[5]))
    print(f"| **geometric mean** | | | **{run:.2f}** | | **{compiling:.2f}** |")


def draw(rows, path):
    import matplotlib.pyplot as plt

    shares = dict(sorted(((row[0], row[1] / row[3]) for row in rows), key=lambda item: -item[1]))
    colours = ["#c0392b" if share > 1 else "#2471a3" for share in shares.values()]
    figure, axes = plt.subplots(figsize=(7, 0.26 * len(shares) + 0.8), layout="constrained")
    axes.bar_label(axes.barh(list(shares), shares.values(), color=colours), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("anabranch's time over the fastest peer's, on one core (less is better)")
    axes.margins(y=0.01, x=0.08)
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "anabranch"}):
        figure.savefig(path, metadata={"Date": None})


def add_arguments(parser):
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file to write")


def run(options):
    tables = [list(ratios(path)) for path in options.files]
    for rows in tables:
        print_table(rows)
    if options.chart:
        draw([row for rows in tables for row in rows], options.chart)
