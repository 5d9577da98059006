"""Tasks that the workloads name on the command line."""

from hashlib import sha1

from evalray import Case, get_model


async def echo(case: Case) -> str:
    return case.input


async def echo_mostly(case: Case) -> str:
    """Wrong on one case in four, and on other cases for each model. It calls none of them."""
    draw = sha1(f"{get_model().name} {case.input}".encode()).digest()[0]
    return case.input if draw >= 64 else "wrong"
