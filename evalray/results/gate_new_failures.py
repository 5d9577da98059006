"""The gate for small suites: no case that passed in the baseline may fail now."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from evalray.core.errors import UsageError
from evalray.core.values import grouped
from evalray.results.compare import expect_same_reads, paired_cells, shared_evaluators
from evalray.results.gate_types import MOST_CASES, CaseState, GateCase, GateResult, Verdict, result_at
from evalray.results.pair_cases import Pairing
from evalray.results.pair_cells import CellPair, across_runs
from evalray.results.view import DEFAULT_VIEW, VERDICT
from evalray.stats.flaky import Tally, broke, fell_together, may_be_luck
from evalray.store.summary import SummaryEntry, summarize
from evalray.store.tables import Tables

# Cases with the same counts share a fate, so a row stands for all of them, however large the run.
_ALIKE = f"""
WITH sides AS (
    SELECT cell, case_id, content, coalesce(passed, 0) AS passed, coalesce(failed, 0) AS failed, crashed,
        epochs - crashed - coalesce(answered, 0) AS unscored
    FROM (
        SELECT cell, case_id, min(content) AS content, count(*) AS epochs,
            count(*) FILTER (crashed) AS crashed
        FROM tries WHERE cell IN ($baseline, $candidate) GROUP BY ALL
    ) LEFT JOIN (
        SELECT cell, case_id, count(*) FILTER (verdict) AS passed, count(*) FILTER (NOT verdict) AS failed,
            count(*) AS answered
        FROM (
            SELECT *, $direction AS direction, {VERDICT} AS verdict FROM marks
            WHERE cell IN ($baseline, $candidate) AND evaluator = $evaluator
                AND status IN ('scored', 'not_applicable')
        ) GROUP BY ALL
    ) USING (cell, case_id)
)
SELECT CASE WHEN b.cell IS NOT NULL THEN [b.passed, b.failed, b.crashed, b.unscored] END AS before,
    CASE WHEN c.cell IS NOT NULL THEN [c.passed, c.failed, c.crashed, c.unscored] END AS now,
    b.content IS DISTINCT FROM c.content AS changed,
    count(*), arg_min(case_id, (length(case_id), case_id), {MOST_CASES})
FROM (FROM sides WHERE cell = $baseline) b FULL JOIN (FROM sides WHERE cell = $candidate) c USING (case_id)
GROUP BY ALL
"""

_BROKEN: tuple[CaseState, ...] = ("failed", "crashed")
_UNCHECKED: dict[CaseState, str] = {
    "unscored": "without a pass or a fail",
    "missing": "missing from this run",
    "changed": "whose content differs",
}
_ORDER = [*_BROKEN, "worse", *_UNCHECKED, "flaky", "new"]
_LUCK = "This may be luck, since other cases are unsteady too. Run both sides with more --epochs to tell."


@dataclass(frozen=True)
class _Epochs:
    """How a case's epochs ended in one run. Those with nothing to judge are in none of the counts."""

    passed: int
    failed: int
    crashed: int
    unscored: int

    @property
    def tries(self) -> int:
        return self.passed + self.failed + self.crashed

    def __str__(self) -> str:
        if self.tries + self.unscored > 1:
            return f"passed {self.passed} of {self.tries}" + f" ({self.unscored} unscored)" * bool(
                self.unscored
            )
        return "passed" if self.passed else "failed" if self.tries else "had no pass or fail"


@dataclass(frozen=True)
class _Alike:
    """Cases whose epochs ended in the same way. A side is None if its run lacks them."""

    before: _Epochs | None
    now: _Epochs | None
    changed: bool
    count: int
    ids: list[str]

    @property
    def tally(self) -> Tally:
        """Empty for cases that cannot be paired."""
        if self.before is None or self.now is None or self.changed:
            return Tally(0, 0, 0, 0)
        return Tally(self.before.passed, self.before.tries, self.now.passed, self.now.tries)

    def state(self, tests: int) -> CaseState | None:
        """None for cases that need no mention."""
        before, now, tally = self.before, self.now, self.tally
        if before is None:
            return "new" if now and (now.passed < now.tries or now.unscored) else None
        if not before.passed + before.unscored:
            return None
        if now is None or self.changed:
            return "missing" if now is None else "changed"
        if broke(tally, tests):
            return "failed" if now.failed else "crashed"
        at_worst = Tally(
            before.passed + before.unscored,
            before.tries + before.unscored,
            now.passed,
            now.tries + now.unscored,
        )
        if not now.tries or broke(at_worst, tests):
            return "unscored"
        return "flaky" if tally.fell else None

    def detail(self) -> str:
        sides = [f"{self.before} before" if self.before else "", f"{self.now} now" if self.now else ""]
        return ", ".join(filter(None, sides[: 1 if self.before and self.changed else 2]))


def gives_verdicts(entry: SummaryEntry) -> bool:
    return entry.passed is not None or (entry.binary and not entry.corpus)


def checked_baseline(baseline: Tables) -> list[SummaryEntry]:
    """Its summary. Refuses a baseline against which the gate could never fail."""
    entries = summarize(baseline)
    if not any(map(gives_verdicts, entries)):
        cure = (
            "Gate its scores with --margin or --threshold, or add an evaluator that gives a pass or a fail."
            if any(entry.scored for entry in entries)
            else "It has no scores at all. Run it again, or choose another baseline."
        )
        raise UsageError(
            f"{baseline.folder.uri}: --no-new-failures needs passes and fails, and this run has none. {cure}"
        )
    return entries


def new_failures(tables: Tables, baseline: Tables, entries: list[SummaryEntry]) -> Iterator[GateResult]:
    """A result for each cell and evaluator with passes or fails, and for what only the baseline has."""
    pairs = across_runs(baseline.record.cells, tables.record.cells, None)
    questions = shared_evaluators(pairs, [], baseline)
    expect_same_reads(questions, baseline, tables)
    earlier = {entry.key: entry for entry in checked_baseline(baseline)}
    current = {entry.key: entry for entry in entries}
    counterparts = {(*c.key, e.name): earlier[(*b.key, e.name)] for b, c, e in questions}
    left_out = {key for key, entry in current.items() if _is_left_out(counterparts.get(key), entry)}
    with paired_cells(questions, baseline, tables, DEFAULT_VIEW) as (pairing, sides):
        found = {
            key: _alike(pairing, *numbers, evaluator.name, evaluator.direction)
            for (_, cell, evaluator), numbers in zip(questions, sides, strict=True)
            if (key := (*cell.key, evaluator.name)) not in left_out
        }
    tests = max(sum(each.count for some in found.values() for each in some if each.tally.varies), 1)

    def result(entry: SummaryEntry) -> GateResult:
        if entry.key not in found:
            return _inconclusive(entry, "The baseline has no such cell and evaluator.")
        before = counterparts[entry.key]
        if not before.scored and not before.not_applicable:
            return _inconclusive(entry, "The baseline has only errors here. Run it again.")
        return _result(entry, found[entry.key], tests, len(found))

    for own in grouped(entries, lambda entry: entry.key[:3]).values():
        results = [result(entry) for entry in own if entry.key not in left_out]
        results = results or [_inconclusive(replace(own[0], evaluator=""), "There is nothing to check.")]
        if names := [entry.evaluator for entry in own if entry.key in left_out and entry.evaluator]:
            results[0] = replace(results[0], left_out=names)
        yield from results
    yield from _dropped(pairs, list(earlier.values()))


def _is_left_out(before: SummaryEntry | None, now: SummaryEntry) -> bool:
    """The baseline decides, so that a score cannot leave the gate by falling from 1 to 0.5."""
    deciding = before if before and before.scored else now
    has_only_errors = not deciding.scored and deciding.not_applicable < deciding.total
    return not now.evaluator or not (gives_verdicts(deciding) or has_only_errors)


def _alike(pairing: Pairing, baseline: int, candidate: int, evaluator: str, direction: str) -> list[_Alike]:
    values = {"baseline": baseline, "candidate": candidate, "evaluator": evaluator, "direction": direction}
    return [
        _Alike(before and _Epochs(*before), now and _Epochs(*now), *rest)
        for before, now, *rest in pairing.rows(_ALIKE, values)
    ]


def _dropped(pairs: list[CellPair], earlier: list[SummaryEntry]) -> Iterator[GateResult]:
    """Taking a task or an evaluator away must not be a way to pass. A baseline may well have more models."""
    tasks = {before.task for before, _ in pairs}
    kept = grouped(pairs, lambda pair: pair[0].key)
    for entry in filter(gives_verdicts, earlier):
        cure = "Run it too, or make a baseline without it."
        if entry.task not in tasks:
            yield _inconclusive(entry, f"Only the baseline has this task. {cure}")
        for _, cell in kept.get(entry.key[:3], ()):
            if all(each.name != entry.evaluator for each in cell.evaluators):
                place = replace(entry, task=cell.task, model=cell.model, variant=cell.variant)
                yield _inconclusive(place, f"Only the baseline has this evaluator. {cure}")


def _inconclusive(entry: SummaryEntry, message: str) -> GateResult:
    return result_at(entry, "new_failures", "inconclusive", message)


def _result(entry: SummaryEntry, found: list[_Alike], case_tests: int, joint_tests: int) -> GateResult:
    states = [each.state(case_tests) for each in found]
    broken: Counter[Tally] = Counter()
    rest: Counter[Tally] = Counter()
    for each, state in zip(found, states, strict=True):
        (broken if state in _BROKEN else rest)[each.tally] += each.count
    if fell_together(rest, joint_tests):
        states = ["worse" if state == "flaky" else state for state in states]
    # Whatever the other cases do, a new crash is no matter of how the model sampled.
    is_doubtful = {"crashed", "worse"}.isdisjoint(states) and may_be_luck(broken + rest, case_tests)
    named = [(each, state) for each, state in zip(found, states, strict=True) if state]
    counts: Counter[CaseState] = Counter()
    for each, state in named:
        counts[state] += each.count
    cases = [
        GateCase(task=entry.task, case_id=case_id, state=state, detail=each.detail())
        for each, state in named
        for case_id in each.ids
    ]
    cases.sort(key=lambda case: (_ORDER.index(case.state), len(case.case_id), case.case_id))
    failing = counts["failed"] + counts["crashed"] + counts["worse"]
    verdict: Verdict = "failed" if failing else "inconclusive" if counts.keys() & _UNCHECKED else "passed"
    return result_at(
        entry,
        "new_failures",
        verdict,
        " ".join([*_findings(found, counts), *[_LUCK] * is_doubtful, *_asides(found, states)]),
        value=failing,
        limit=0,
        cases=cases[:MOST_CASES],
        more_cases=max(counts.total() - MOST_CASES, 0),
    )


def _findings(found: list[_Alike], counts: Counter[CaseState]) -> Iterator[str]:
    passed = sum(each.count for each in found if each.before and each.before.passed)
    broken = counts["failed"] + counts["crashed"]
    if not passed:
        yield "No case passed in the baseline."
    elif broken or not counts["worse"]:
        yield f"New failures: {broken:,} of the {passed:,} that passed in the baseline."
    if counts["worse"]:
        yield f"Cases that pass less often: {counts['worse']:,}. Together they fell too far to be flaky."
    if unchecked := [f"{counts[state]:,} {words}" for state, words in _UNCHECKED.items() if counts[state]]:
        yield f"These could hide a new failure: {', '.join(unchecked)}."
    if counts["missing"] or counts["changed"]:
        yield "If the cases were meant to change, run the baseline again on them."
    if counts["flaky"]:
        yield f"Let through as flaky: {counts['flaky']:,}."


def _asides(found: list[_Alike], states: Sequence[CaseState | None]) -> Iterator[str]:
    """What has no bearing on the verdict, and yet should not go unsaid."""
    counts: Counter[str] = Counter()
    for each, state in zip(found, states, strict=True):
        if each.before is None:
            counts["New cases that do not pass" if state else "New cases"] += each.count
        elif state in (None, "flaky"):
            if each.now is None or each.changed:
                counts["Missing or changed cases that did not pass before"] += each.count
            elif each.now.unscored or each.before.unscored:
                counts["Cases with an evaluator error that cannot hide a new failure"] += each.count
    return (f"{words}: {count:,}." for words, count in sorted(counts.items()))
