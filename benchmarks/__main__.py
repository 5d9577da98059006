"""Runs the named workloads, or all of them. Exits with 1 if one misses its goal."""

import argparse
import os
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.workloads import WORKLOADS


def line(figure: Figure) -> str:
    value = f"{figure.value:,}" if isinstance(figure.value, int) else f"{figure.value:,.3f}"
    verdict = "MISSED" if figure.missed else "met"
    bounds = {"at most": figure.at_most, "at least": figure.at_least}
    goal = "".join(f"  {side} {bound:,}: {verdict}" for side, bound in bounds.items() if bound is not None)
    return f"  {figure.label:<38}{value:>10}{goal}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--size", type=int, help="the number of cases, in place of each workload's own")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f'no workload "{unknown[0]}". Choose from: {", ".join(WORKLOADS)}.')
    if options.size is not None and options.size < 1:
        parser.error("--size must be 1 or more.")
    sized = {"size": options.size} if options.size else {}

    print(
        f"{os.cpu_count()} cores ({platform.machine()}), load {os.getloadavg()[0]:.1f}, "
        f"Python {platform.python_version()}, Ray {version('ray')}"
    )
    missed = False
    for name in options.names or WORKLOADS:
        print(f"\n{name}: {WORKLOADS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            figures = WORKLOADS[name](Path(folder), **sized)
        print(*map(line, figures), sep="\n", flush=True)
        missed |= any(figure.missed for figure in figures)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
