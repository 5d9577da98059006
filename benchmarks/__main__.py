"""Runs the named workloads, or all of them. Exits with 1 if one fails or misses a goal."""

import argparse
import os
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.workloads import WORKLOADS


def meets_goals(name: str, **sized: int) -> bool:
    """Prints the figures as they come. A command that fails ends its own workload, not the later ones."""
    print(f"\n{name}: {WORKLOADS[name].__doc__}", flush=True)
    met = True
    with tempfile.TemporaryDirectory() as folder:
        try:
            for figure in WORKLOADS[name](Path(folder), **sized):
                print(f"  {figure}", flush=True)
                met &= not figure.missed
        except SystemExit as failure:
            print(f"  FAILED: {failure}", flush=True)
            return False
    return met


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
    met = [meets_goals(name, **sized) for name in options.names or WORKLOADS]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
