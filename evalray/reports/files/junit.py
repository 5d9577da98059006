"""JUnit XML for CI servers: a test for each gate, each cell's evaluator, and each attack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from evalray.core.plan import cell_label
from evalray.core.warning import RunWarning
from evalray.reports.attacks import Attacks
from evalray.reports.figures import kind_of
from evalray.reports.gates import case_lines, gate_message, gate_place, reuse_sentence
from evalray.reports.report import Report
from evalray.reports.stopping import summary
from evalray.reports.text import counted, inert, number
from evalray.results.gate_types import GateReport
from evalray.store.summary import SummaryEntry

_Problem = Literal["failure", "error", "skipped"]
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}
# What `inert` leaves of the characters that XML 1.0 cannot hold, even as references.
_NOT_XML = str.maketrans({"\ufffe": r"\ufffe", "\uffff": r"\uffff"})
_ATTACK_PROBLEMS: dict[str, _Problem] = {"breached": "failure", "errored": "error"}
_LONGEST_MESSAGE = 2000


@dataclass(frozen=True)
class _Test:
    """Its name holds no figure, so that a server can follow it from build to build."""

    name: str
    message: str
    problem: _Problem | None = None
    type: str = ""
    details: Sequence[str] = ()
    """Lines that follow the message in the test's text."""


def render_junit(report: Report, gates: GateReport | None = None) -> str:
    root = Element("testsuites", name="evalray")
    _add_suite(root, "run", [_completeness(report), *_stopping(report)])
    if gates is not None:
        suite = _add_suite(root, "gates", list(_gate_tests(gates)))
        SubElement(suite, "system-out").text = reuse_sentence(gates.reuse)
    if report.warnings:
        _add_suite(root, "warnings", list(map(_warning_test, report.warnings)))
    for key, entries in groupby((*report.summary, *report.task_groups), lambda entry: entry.key[:3]):
        _add_suite(root, cell_label(*key), [_entry_test(entry) for entry in entries])
    if report.attacks:
        _add_suite(root, "attacks", list(_attack_tests(report.attacks)))
    _count(root)
    ElementTree.indent(root)
    # ASCII with character references is valid UTF-8 whatever the encoding of the stream it goes to.
    body = ElementTree.tostring(root, encoding="us-ascii").decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def _completeness(report: Report) -> _Test:
    if report.status == "finished":
        return _Test("finished", f"Results: {report.path}")
    cause = report.stop_reason or "It is still running, or it was killed."
    return _Test(
        "finished", f"This run is unfinished, so its figures are partial. {cause}", "error", "unfinished"
    )


def _stopping(report: Report) -> Iterator[_Test]:
    if report.stopping:
        yield _Test("stopping", summary(report.stopping, report.status == "finished"))


def _warning_test(warning: RunWarning) -> _Test:
    """JUnit has no warnings. A skipped test is shown with its message, and fails no build."""
    return _Test(f"{warning.kind}: {warning.place}", str(warning), "skipped")


def _gate_tests(gates: GateReport) -> Iterator[_Test]:
    for result in gates.results:
        name = ": ".join(filter(None, (result.gate, gate_place(result))))
        yield _Test(
            name,
            gate_message(result),
            None if result.passed else "failure",
            result.verdict,
            case_lines(result),
        )


def _entry_test(entry: SummaryEntry) -> _Test:
    """Only a gate says which mean is too low. Without one, a test fails when it has nothing to show."""
    done, verb = (entry.scored, "scored") if entry.evaluator else (entry.completed, "completed")
    message = f"{done:,} of {entry.total:,} {verb}"
    if entry.mean is not None:
        message += f", {kind_of(entry) or 'mean'} {number(entry.mean)}"
    if entry.ci_low is not None and entry.ci_high is not None:
        message += f", 95% interval {number(entry.ci_low)} to {number(entry.ci_high)}"
    if entry.stopped_at is not None:
        message += f", stopped after {counted(entry.stopped_at, 'case')}"
    if errors := entry.task_errors + entry.evaluator_errors:
        message += f", {errors:,} ended in an error"
    problem: _Problem | None = None if done else "error" if errors else "skipped"
    if entry.note:
        message += f", {entry.note}"
        problem = problem or ("error" if entry.mean is None and not entry.not_needed else None)
    return _Test(entry.evaluator or "task", f"{message}.", problem, "no_results")


def _attack_tests(attacks: Attacks) -> Iterator[_Test]:
    for attack in attacks.results:
        name = attack.case_name + (f" (epoch {attack.epoch})" if attack.epoch else "")
        yield _Test(name, attack.reason, _ATTACK_PROBLEMS.get(attack.state), attack.state)


def _add_suite(root: Element, name: str, tests: list[_Test]) -> Element:
    suite = SubElement(root, "testsuite", name=_text(name))
    for test in tests:
        case = SubElement(suite, "testcase", classname=_text(f"evalray.{name}"), name=_text(test.name))
        message = _text(test.message)[:_LONGEST_MESSAGE]
        text = "\n".join([message, *map(_text, test.details)])
        if test.problem is None:
            SubElement(case, "system-out").text = text
        elif test.problem == "skipped":
            SubElement(case, "skipped", message=message)
        else:
            SubElement(case, test.problem, message=message, type=test.type).text = text
    _count(suite)
    return suite


def _count(element: Element) -> None:
    element.set("tests", str(len(element.findall(".//testcase"))))
    for attribute, tag in _COUNTS.items():
        element.set(attribute, str(len(element.findall(f".//{tag}"))))


def _text(text: str) -> str:
    return inert(text).translate(_NOT_XML)
