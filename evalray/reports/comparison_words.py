"""A comparison in words, as every format says it. Users' text in them is not yet escaped."""

import json
from collections.abc import Iterator
from typing import Any

from evalray.reports.text import counted, number, one_line
from evalray.results.comparison import UNPAIRED, Comparison, Comparisons, Flip

_TESTS = {
    "mcnemar": "exact McNemar test",
    "paired_t": "paired t-test",
    "clustered_t": "clustered paired t-test",
    "stratified_t": "paired t-test, stratified by task",
    "sign": "sign test",
    "paired_bootstrap": "paired bootstrap",
}
# One fingerprint covers the code and what it was given, such as a variant's system message.
_SETTINGS = {"task code": "task code or an argument"}
_LONGEST_SETTING = 60


def signed(value: float) -> str:
    return f"+{number(value)}" if value > 0 else number(abs(value) if value == 0 else value)


def interval(found: Comparison) -> str:
    if found.ci_low is None or found.ci_high is None:
        return "-"
    return f"{signed(found.ci_low)} to {signed(found.ci_high)}"


def probability(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}" if value > 1e-300 else "< 1e-300"


def title(found: Comparison) -> str:
    what = "Suite" if found.covers else f"{found.task}, {evaluator(found)}"
    unnamed = found.candidate == found.baseline == found.task
    return f"{what}: {'the candidate against the baseline' if unnamed else sides(found)}"


def sides(found: Comparison) -> str:
    return f"{found.candidate} against {found.baseline}"


def evaluator(found: Comparison) -> str:
    return found.evaluator if found.reduce == "mean" or found.covers else f"{found.evaluator}, {found.reduce}"


def leading(result: Comparisons) -> list[Comparison]:
    """The verdicts on the suite or, where there is no average, on its groups."""
    return result.suite or [each for each in result.comparisons if each.headline and each.tasks]


def following(result: Comparisons, *, full: bool) -> list[Comparison]:
    """After `leading` come only the verdicts on the suite's other columns, unless all are asked for."""
    first = leading(result)
    return [each for each in result.comparisons if (full or each.headline or not first) and each not in first]


def preamble(result: Comparisons) -> Iterator[str]:
    if result.baseline_run != result.candidate_run:
        yield f"Baseline: {result.baseline_run}"
        yield f"Candidate: {result.candidate_run}"
    if result.reduce != "mean":
        yield f"The epochs of a case are reduced by {result.reduce}."
    if result.cluster_by:
        yield f"Errors are clustered by {result.cluster_by}."


def warnings(result: Comparisons) -> Iterator[str]:
    for path in result.unfinished:
        yield f"{path} is unfinished, so its figures are partial."
    for path in result.stopped:
        yield (
            f"{path} stopped early, so its differences are only rough. Its report says what was decided. "
            "For a test, run it again without --until."
        )
    yield from result.mixed
    yield from result.unmatched


def figures(found: Comparison, correction: str = "Holm's correction") -> Iterator[str]:
    if found.delta is None or found.baseline_mean is None or found.candidate_mean is None:
        yield "There is no difference to give." if found.note else "No case could be paired."
        return
    direction = "; lower is better" if found.direction == "minimize" else ""
    kind = (
        f"Average of {counted(found.tasks, 'task')}"
        if found.tasks
        else "Corpus figure"
        if found.corpus
        else "Mean"
    )
    yield f"{kind} {number(found.candidate_mean)} against {number(found.baseline_mean)}{direction}"
    yield f"Difference {signed(found.delta)}" + (f", 95% interval {interval(found)}" if found.test else "")
    losses = f"{found.losses:,} {'loss' if found.losses == 1 else 'losses'}"
    results = ", ".join((counted(found.wins, "win"), losses, counted(found.ties, "tie")))
    yield counted(found.pairs, "pair") + (f": {results}" if found.wins or found.losses or found.ties else "")
    if found.test is None:
        yield from () if found.note else ["One pair, or one cluster, is too few for a test."]
        return
    line = f"{_stated(found.p_value)} by the {_TESTS[found.test]}"
    if found.p_adjusted != found.p_value:
        line += f"; {_stated(found.p_adjusted)} after {correction}"
    yield line
    if found.detectable is not None:
        yield f"This sample could detect a difference of {number(found.detectable)} or more."
    elif not found.corpus:
        yield "So few pairs could not detect any difference."


def _stated(p_value: float | None) -> str:
    text = probability(p_value)
    return f"p {text}" if text.startswith("<") else f"p = {text}"


def caveats(found: Comparison) -> Iterator[str]:
    if found.note:
        yield found.note
    if found.unpaired:
        causes = ", ".join(f"{count:,} {UNPAIRED[cause]}" for cause, count in found.unpaired.items())
        yield f"{counted(sum(found.unpaired.values()), 'case')} not paired: {causes}"
    if "content_differs" in found.unpaired:
        yield "To pair changed cases, run the baseline again on the candidate's dataset."
    if found.candidate_crashes:
        yield f"Only the candidate crashed on {counted(found.candidate_crashes, 'case')}; each is a loss."
    if found.baseline_crashes:
        yield f"Only the baseline crashed on {counted(found.baseline_crashes, 'case')}; each is a win."


def settings(found: Comparison) -> Iterator[str]:
    for each in found.settings:
        name = _SETTINGS.get(each.setting, each.setting)
        yield f"{name} differs: {_setting(each.baseline)} -> {_setting(each.candidate)}"


def _setting(value: Any) -> str:
    return "unset" if value is None else one_line(json.dumps(value, ensure_ascii=False), _LONGEST_SETTING)


def flip_values(flip: Flip) -> tuple[str, str]:
    return (
        "crashed" if flip.crashed == "baseline" else f"{flip.baseline:.6g}",
        "crashed" if flip.crashed == "candidate" else f"{flip.candidate:.6g}",
    )


def flips_heading(found: Comparison) -> str:
    total = found.wins + found.losses
    return "Cases that flipped" + (
        f" ({len(found.flips):,} of {total:,})" if len(found.flips) < total else ""
    )
