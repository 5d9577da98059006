"""Tasks that the workloads name on the command line."""

from evalray import Case


async def echo(case: Case) -> str:
    return case.input
