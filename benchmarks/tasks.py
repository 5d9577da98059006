"""Tasks that the workloads name on the command line."""

import asyncio
import os
import random
from hashlib import sha1
from pathlib import Path

from evalray import Case, get_model


async def echo(case: Case) -> str:
    return case.input


async def echo_mostly(case: Case) -> str:
    """Wrong on one case in four, and on other cases for each model. It calls none of them."""
    draw = sha1(f"{get_model().name} {case.input}".encode()).digest()[0]
    return case.input if draw >= 64 else "wrong"


async def echo_until_held(case: Case) -> str:
    """From case number HOLD_FROM on, it leaves a sign and never answers, while HOLD_FOLDER exists."""
    if int(case.input.split()[1]) >= int(os.environ["HOLD_FROM"]) and os.path.isdir(
        os.environ["HOLD_FOLDER"]
    ):
        Path(os.environ["HOLD_FOLDER"], "sign").mkdir(exist_ok=True)
        await asyncio.Event().wait()
    return case.input


async def echo_at_length(case: Case) -> str:
    """Adds 50 kB that compress only to half."""
    return case.input + random.Random(case.input).randbytes(25_000).hex()


async def first_words(case: Case) -> str:
    return " ".join(case.input.split(maxsplit=2)[:2])


async def slow_judge(output: str, expected: str) -> bool:
    """At the default cap it takes 640 outputs a second, far fewer than `echo_at_length` gives."""
    await asyncio.sleep(0.05)
    return expected in output


def compute() -> int:
    """Holds the interpreter for several milliseconds."""
    return sum(number * number for number in range(100_000))


def echo_after_computing(case: Case) -> str:
    compute()
    return case.input
