"""The regression gate: a test of non-inferiority on the paired interval."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from evalray.core.errors import UsageError
from evalray.core.plan import Plan
from evalray.core.reducers import VOTE
from evalray.engine.records import Recorder
from evalray.results.comparison import UNPAIRED, Comparison
from evalray.results.gate_cases import tasks_of
from evalray.results.gate_types import MOST_CASES, GateCase, GateResult, Gates, Verdict, limit_for, result_at
from evalray.results.pair_cells import across_runs
from evalray.results.statistics import stopped_cells
from evalray.results.task_groups import GroupEntry
from evalray.results.view import View
from evalray.stats.sample_size import Ends, ends_of_interval, ends_of_sample, pairs_to_clear
from evalray.store.folder import Folder
from evalray.store.record import CellRecord
from evalray.store.summary import SummaryEntry
from evalray.store.tables import Tables

_MEANINGS: dict[Verdict, str] = {
    "passed": "rules out a loss of more than {:g}",
    "regressed": "shows a loss of more than {:g}",
    "inconclusive": "cannot rule out a loss of more than {:g}",
}
_SMALL_SUITE = 200
_CHANGED = f"""
SELECT case_id FROM pairs WHERE cause = 'content_differs' ORDER BY length(case_id), case_id LIMIT {MOST_CASES}
"""

_Place = tuple[str, str, str, str]


def open_baseline(gates: Gates, out: str | None) -> Tables | None:
    if gates.against is None:
        return None
    baseline = Tables(Folder(gates.against))
    uri = baseline.folder.uri
    if out and Folder(out).uri.rstrip("/") == uri.rstrip("/"):
        raise UsageError(f"{uri} would be held against itself. Keep the baseline in a folder of its own.")
    if baseline.record.status != "finished":
        raise UsageError(f"{uri} is unfinished, so it cannot be a baseline. Finish it, or choose another.")
    if stopped_cells(baseline):
        raise UsageError(f"{uri} stopped early, so it cannot be a baseline. Run it again without --until.")
    return baseline


def check_baseline(plan: Plan, baseline: Tables, gates: Gates) -> None:
    """Finds what `compare` would refuse after the run, without reading the plan's data."""
    from evalray.results.compare import shared_evaluators
    from evalray.results.gate_new_failures import checked_baseline

    baseline.connect().close()  # Names a damaged file.
    recorder, stored = Recorder(), baseline.record.cells
    # The keys of a dict are known only once it has been returned, so the baseline's stand for them.
    keys = {each.name: each.keys for cell in baseline.stored.cells for each in cell.evaluators}
    cells = [
        stored[0]
        .model_copy(
            update={
                "task": cell.task,
                "model": cell.model,
                "variant": cell.variant,
                "evaluators": [
                    recorder.evaluator(each).model_copy(update={"keys": keys.get(each.get_name(), [])})
                    for each in cell.evaluators
                ],
            }
        )
        .reported()
        for cell in plan.cells
    ]
    pairs = across_runs(stored, cells, None)
    shared_evaluators(pairs, _named(gates, cells), baseline)
    if gates.no_new_failures:
        shared_evaluators(pairs, [], baseline)
        checked_baseline(baseline)


def _named(gates: Gates, cells: list[CellRecord]) -> list[str]:
    """The evaluators of the margins. Empty where the margin is for every evaluator."""
    known = {each.name for cell in cells for each in cell.evaluators}
    names = list(gates.margin) if isinstance(gates.margin, Mapping) else []
    return [
        name if name in known else max((e for e in known if name.endswith(f":{e}")), key=len, default=name)
        for name in names
    ]


def regressions(
    tables: Tables, baseline: Tables, gates: Gates, entries: list[SummaryEntry], view: View
) -> Iterator[GateResult]:
    """A result for every gated cell and evaluator: one that the baseline lacks must not pass unseen."""
    from evalray.results.compare import compare

    margins = [(entry, margin) for entry in entries if (margin := _margin(entry, gates)) is not None]
    if not margins:
        yield GateResult(
            gate="regression", verdict="inconclusive", message="No evaluator gives values to compare."
        )
        return
    found = compare(
        tables, baseline, evaluators=_named(gates, tables.record.cells), view=view, flips=MOST_CASES
    ).comparisons
    by_place = {(*each.candidate_cell, each.evaluator): each for each in found}
    results = [(entry, _regression(entry, by_place.get(entry.key), margin)) for entry, margin in margins]
    parts = {
        entry.key: [
            by_place[place]
            for task in tasks_of(tables.record, entry.task)
            if (place := (task, *entry.key[1:])) in by_place
        ]
        for entry, result in results
        if not result.passed
    }
    unsettled = {entry.key for entry, result in results if _is_too_wide(result, entry)}
    again = {
        (*each.candidate_cell, each.evaluator): each
        for place, some in parts.items()
        for each in some
        if place in unsettled or "content_differs" in each.unpaired
    }
    ends, changed = _closer_look(tables, baseline, again, view) if again else ({}, {})
    for entry, result in results:
        named = _with_losses(result, parts.get(entry.key, []), changed)
        if entry.key in unsettled:
            named = _with_cases_needed(named, by_place[entry.key], ends.get(entry.key))
            is_small = by_place[entry.key].pairs < _SMALL_SUITE and (entry.binary or entry.passed is not None)
            if is_small and not gates.no_new_failures:
                hint = " For a small suite, use --no-new-failures in place of the margin."
                named = replace(named, message=named.message + hint)
        yield named


def _is_too_wide(result: GateResult, entry: SummaryEntry) -> bool:
    if result.passed or result.ci_low is None or result.ci_high is None or result.limit is None:
        return False
    boundary = result.limit if entry.direction == "minimize" else -result.limit
    return result.verdict == "inconclusive" and result.ci_low <= boundary <= result.ci_high


def _closer_look(
    tables: Tables, baseline: Tables, found: Mapping[_Place, Comparison], view: View
) -> tuple[dict[_Place, Ends], dict[_Place, list[str]]]:
    """What a `Comparison` does not keep: how its interval would narrow, and which cases have changed."""
    from evalray.results.compare import paired_cells

    before, after = ({cell.key: cell for cell in run.record.cells} for run in (baseline, tables))
    questions = [
        (before[each.baseline_cell], after[each.candidate_cell], evaluator)
        for each in found.values()
        for evaluator in after[each.candidate_cell].evaluators
        if evaluator.name == each.evaluator
    ]
    ends, changed = {}, {}
    votes = any(each.reduce == VOTE for each in found.values())
    with paired_cells(questions, baseline, tables, view, votes=votes) as (pairing, sides):
        for (place, each), (_, _, evaluator), numbers in zip(found.items(), questions, sides, strict=True):
            paired = pairing.pair(*numbers, evaluator, 0, each.reduce)
            changed[place] = [case_id for (case_id,) in pairing.rows(_CHANGED)]
            if paired.differences:
                ends[place] = ends_of_sample(
                    paired.differences, paired.ups, paired.downs, paired.span, pass_rates=paired.pass_rates
                )
    return ends, changed


def _with_losses(
    result: GateResult, parts: list[Comparison], changed: Mapping[_Place, list[str]]
) -> GateResult:
    """`parts` are the comparisons of the result's tasks."""
    losses = [(each.task, flip) for each in parts for flip in each.flips if flip.result == "loss"]
    cases = [
        GateCase(
            task=task,
            case_id=flip.case_id,
            state="crashed" if flip.crashed == "candidate" else "worse",
            detail=f"{flip.baseline:.4g} before"
            + f", {flip.candidate:.4g} now" * (flip.crashed != "candidate"),
        )
        for task, flip in sorted(losses, key=lambda loss: -abs(loss[1].candidate - loss[1].baseline))
    ]
    cases += [
        GateCase(task=each.task, case_id=case_id, state="changed")
        for each in parts
        for case_id in changed.get((*each.candidate_cell, each.evaluator), ())
    ]
    total = sum(each.losses + each.unpaired.get("content_differs", 0) for each in parts)
    return replace(result, cases=cases[:MOST_CASES], more_cases=max(total - MOST_CASES, 0))


def _with_cases_needed(result: GateResult, paired: Comparison, ends: Ends | None) -> GateResult:
    delta, low, high, margin = result.value, result.ci_low, result.ci_high, result.limit
    assert delta is not None and low is not None and high is not None and margin is not None
    ends = ends or ends_of_interval(delta, low, high, paired.pairs, spread=paired.ties < paired.pairs)
    boundary = margin if paired.direction == "minimize" else -margin
    needed = pairs_to_clear(boundary, ends, paired.pairs)
    if needed is None:
        advice = "No number of cases would settle it while the change is this close to the margin."
    else:
        passes = (delta < boundary) == (paired.direction == "minimize")
        advice = (
            f"If more cases went like these, about {needed:,} in all would settle it, "
            f"as {'a pass' if passes else 'a regression'}."
        )
    return replace(result, message=f"{result.message} {advice}", cases_needed=needed)


def _margin(entry: SummaryEntry, gates: Gates) -> float | None:
    """A margin for every evaluator leaves out those that give only labels, and standard errors."""
    if isinstance(gates.margin, Mapping):
        return limit_for(entry, gates.margin)
    if entry.corpus and entry.clusters == 0:
        return None
    only_labels = entry.scored and entry.mean is None and not entry.corpus
    is_left_out = only_labels or entry.is_unresampled or isinstance(entry, GroupEntry)
    return None if not entry.evaluator or is_left_out else gates.margin


def _regression(entry: SummaryEntry, paired: Comparison | None, margin: float) -> GateResult:
    result = partial(result_at, entry, "regression", limit=margin)
    if paired is None:
        return result("inconclusive", "The baseline has no such cell and evaluator.")
    low, high = paired.ci_low, paired.ci_high
    if paired.delta is None or low is None or high is None:
        return result(
            "inconclusive", f"{paired.note or 'There is no interval.'} {_counts(paired)}", value=paired.delta
        )
    least, most = (low, high) if paired.direction == "minimize" else (-high, -low)
    verdict: Verdict = "passed" if most <= margin else "regressed" if least > margin else "inconclusive"
    sense = ", where lower is better" if paired.direction == "minimize" else ""
    message = (
        f"The change is {paired.delta:+.4g}{sense}. Its 95% interval, {low:+.4g} to {high:+.4g}, "
        f"{_MEANINGS[verdict].format(margin)}. {_counts(paired)}"
    )
    if verdict == "passed" and "content_differs" in paired.unpaired:
        verdict = "inconclusive"
        message += " Those that differ could hide a loss: run the baseline again on these cases."
    elif verdict == "passed" and entry.corpus and entry.task_errors:
        verdict = "inconclusive"
        message += " A corpus figure leaves out the candidate's crashes, which could hide a loss."
    return result(verdict, message, value=paired.delta, ci_low=low, ci_high=high)


def _counts(paired: Comparison) -> str:
    text = f"Pairs: {paired.pairs:,} ({paired.wins:,} won, {paired.losses:,} lost"
    text += f", {paired.candidate_crashes:,} crashed)." if paired.candidate_crashes else ")."
    left = ", ".join(f"{count:,} {UNPAIRED[cause]}" for cause, count in paired.unpaired.items())
    return f"{text} Not paired: {left}." if left else text
