"""Compares two small Python solvers on generated word problems. It needs no model and no key."""

import argparse
import sys

import evalray
from examples.demo.problems import problems
from examples.demo.solvers import careful_solver, naive_solver

parser = argparse.ArgumentParser(prog="python -m examples.demo", description=__doc__)
parser.add_argument("--problems", type=int, default=3000, help="how many to generate (default: 3000)")
parser.add_argument("--out", help="the run's folder (default: a new one under runs/)")
options = parser.parse_args()

print(f"Two rule-based Python solvers (not models) on {options.problems:,} word problems.", file=sys.stderr)
try:
    run = evalray.evaluate(
        [naive_solver, careful_solver], list(problems(options.problems)), ["numeric"], out=options.out
    )
except evalray.EvalrayError as error:
    sys.exit(str(error))
run.display()
