"""Gates for people to read, and the words that every format shares."""

import textwrap
from typing import IO

from rich.text import Text

from evalray.core.plan import cell_label
from evalray.reports.text import counted, one_line, plain_console
from evalray.results.gate_types import GateReport, GateResult
from evalray.results.last_check import LastCheck
from evalray.results.reuse import Reuse

_STYLES = {"passed": "green", "failed": "bold red", "regressed": "bold red", "inconclusive": "bold yellow"}
_VERDICT_WIDTH = max(map(len, _STYLES))
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def print_gates(gates: GateReport, file: IO[str]) -> None:
    console = plain_console(file)
    console.print(Text(one_line(f"Gates, against {gates.against}" if gates.against else "Gates"), "bold"))
    width = max(console.width if console.is_terminal else 80, 40)
    indent = " " * (_VERDICT_WIDTH + 4)
    for result in gates.results:
        verdict = (result.verdict.ljust(_VERDICT_WIDTH), _STYLES[result.verdict])
        title = ": ".join(filter(None, (result.gate, one_line(gate_place(result)))))
        console.print(Text.assemble("  ", verdict, "  ", title))
        console.print(textwrap.fill(result.message, width, initial_indent=indent, subsequent_indent=indent))
    console.print(Text(reuse_sentence(gates.reuse), "yellow" if gates.reuse.reused else "dim"))
    console.print(Text(verdict_sentence(gates), "bold green" if gates.passed else "bold red"))


def gate_place(result: GateResult) -> str:
    return ", ".join(filter(None, (cell_label(result.task, result.model, result.variant), result.evaluator)))


def verdict_sentence(gates: GateReport | LastCheck) -> str:
    failing = sum(not result.passed for result in gates.results)
    checks = counted(len(gates.results), "check")
    return f"Gates failed: {failing:,} of {checks} did not pass." if failing else f"Gates passed: {checks}."


def reuse_sentence(reuse: Reuse) -> str:
    share = f"{reuse.reused:,} of {counted(reuse.outcomes, 'outcome')} reused"
    launch = f"The latest launch began {_span(reuse.age(reuse.launched_at))} ago."
    if reuse.oldest is None or reuse.newest is None:
        return f"{share}. {launch}"
    ages = dict.fromkeys(_span(reuse.age(moment)) for moment in (reuse.newest, reuse.oldest))
    return f"{share}, {' to '.join(ages)} old. {launch}"


def _span(seconds: float) -> str:
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("second", 1))
    return counted(int(seconds // size), unit)
