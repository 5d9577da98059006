"""Gates for people to read, and the words that every format shares."""

import textwrap
from collections.abc import Callable
from typing import IO

from rich.text import Text

from evalray.core.plan import cell_label
from evalray.reports.text import counted, one_line, plain_console
from evalray.results.gate_types import MOST_CASES, GateCase, GateReport, GateResult
from evalray.results.last_check import LastCheck
from evalray.results.reuse import Reuse

_STYLES = {"passed": "green", "failed": "bold red", "regressed": "bold red", "inconclusive": "bold yellow"}
_VERDICT_WIDTH = max(map(len, _STYLES))
BRIEF = 5
"""How many of a result's cases are shown where space is short."""
_LONGEST_ID = 100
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
        wrapper = textwrap.TextWrapper(width, indent, indent, break_on_hyphens=False)
        console.print(wrapper.fill(one_line(gate_message(result))))
        for line in case_lines(result, BRIEF):
            console.print(f"{indent}- {line}")
    console.print(Text(reuse_sentence(gates.reuse), "yellow" if gates.reuse.reused else "dim"))
    console.print(Text(verdict_sentence(gates), "bold green" if gates.passed else "bold red"))


def gate_place(result: GateResult) -> str:
    return ", ".join(filter(None, (cell_label(result.task, result.model, result.variant), result.evaluator)))


def gate_message(
    result: GateResult, ours: Callable[[str], str] = str, name: Callable[[str], str] = str
) -> str:
    """`ours` formats evalray's own words, and `name` the user's."""
    names = ", ".join(map(name, result.left_out))
    return ours(result.message) + (f" Left out for giving no pass or fail: {names}." if names else "")


def case_name(result: GateResult, case: GateCase) -> str:
    """With its task, where the gate is on a group of tasks."""
    name = case.case_id if case.task == result.task else f"{case.task}, {case.case_id}"
    return one_line(name, _LONGEST_ID)


def case_state(case: GateCase) -> str:
    return f"{case.state} ({case.detail})" if case.detail else case.state


def cases_left_off(result: GateResult, most: int) -> list[str]:
    """A sentence, if there are more cases than `most`."""
    more = len(result.cases[most:]) + result.more_cases
    return [f"And {counted(more, 'more case')}."] if more else []


def case_lines(result: GateResult, most: int = MOST_CASES) -> list[str]:
    lines = [
        one_line(": ".join(filter(None, (f"Case {case_name(result, case)}", case_state(case), case.reason))))
        for case in result.cases[:most]
    ]
    return [*lines, *cases_left_off(result, most)]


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
