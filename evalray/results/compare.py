"""Pairs the cases of two models, variants or runs, and says which side is better."""

import math
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace

import pyarrow as pa
import pyarrow.compute as pc

from evalray.core.errors import UsageError
from evalray.core.names import nearest
from evalray.core.plan import IMPORTED, cell_label
from evalray.core.reducers import VOTE, epochs_needed
from evalray.core.secrets import redact
from evalray.core.values import grouped, one_or_many
from evalray.results.compare_groups import compare_groups, compare_suite
from evalray.results.comparison import Comparison, Comparisons
from evalray.results.mixed import mixed_warnings
from evalray.results.pair_cases import Paired, Pairing
from evalray.results.pair_cells import CellPair, across_runs, cell_name, differences, within_run
from evalray.results.statistics import statistics, stopped_cells, stored_summary
from evalray.results.suite import Suite, build_suite, named
from evalray.results.task_groups import Sizes, task_sizes
from evalray.results.view import DEFAULT_VIEW, View
from evalray.stats.multiple import holm
from evalray.stats.paired import ALPHA, Inference, binary_pairs, numeric_pairs
from evalray.store import database
from evalray.store.reads import StoredReads
from evalray.store.record import CellRecord, EvaluatorRecord
from evalray.store.tables import Tables
from evalray.tasks.catalogues import CATALOGUES

_MEMORY_LIMIT = "450MB"
_INPUT_SHOWN = 200
_STOPPED = "There is no test, as none is valid for a cell that stopped early."

_Question = tuple[CellRecord, CellRecord, EvaluatorRecord]


def compare(
    candidate: Tables,
    baseline: Tables | None = None,
    *,
    baseline_name: str | None = None,
    evaluators: Sequence[str] = (),
    view: View = DEFAULT_VIEW,
    flips: int = 20,
    pairs: list[CellPair] | None = None,
) -> Comparisons:
    """Each cell of `candidate` against its counterpart in `baseline`, or among its own cells.

    Of the view, `reduce`, `cluster_by` and `headlines` apply.
    At most `flips` losses are listed, and as many wins.
    `pairs` says which cells to compare, in place of all that have a counterpart.
    """
    if flips < 0:
        raise UsageError(f"flips is {flips}. Choose 0 or more.")
    offered = [] if pairs else candidate.record.cells
    if pairs:
        baseline = baseline or candidate
    elif baseline is None:
        baseline, pairs = candidate, within_run(candidate.record.cells, baseline_name)
    else:
        pairs = across_runs(baseline.record.cells, candidate.record.cells, baseline_name)
    questions = shared_evaluators(pairs, one_or_many(evaluators), baseline)
    runs = [candidate] if baseline is candidate else [baseline, candidate]
    view = View(reduce=view.reduce, cluster_by=view.cluster_by, headlines=view.headlines)
    view.check(candidate)
    if baseline is not candidate:
        expect_same_reads(questions, baseline, candidate)
        replace(view, cluster_by=None).check(baseline)
    compared, unmatched = [], list(_unmatched(pairs, offered, baseline is candidate, evaluators))
    reducers = _reducers(questions, candidate, view, unmatched)
    answers = _answers(questions, reducers, baseline, candidate, view, flips)
    cut = [stopped_cells(run) for run in (baseline, candidate)]
    for question, reducer, paired in zip(questions, reducers, answers, strict=True):
        if question[0].key in cut[0] or question[1].key in cut[1]:
            untested = paired.figures | {"note": _STOPPED}
            paired = replace(paired, figures=untested, differences=None, bootstrap=None, stderr=None)
        if paired.only_labels:
            unmatched.append(f'"{question[2].name}" gives labels and no values, so it is not compared.')
        else:
            used = reducer if paired.pass_rates and not question[2].corpus else "mean"
            compared.append((replace(_comparison(*question, paired), reduce=used), paired))
    tasks = _with_inputs(_with_verdicts([found for found, _ in compared]), candidate)
    suite, sizes = _suite(candidate, view, one_or_many(evaluators))
    groups = _with_verdicts(list(compare_groups(candidate.record, sizes, compared)))
    heads = {(column.task, column.evaluator) for column in suite.columns}
    whole = _with_verdicts(list(compare_suite(candidate.record, sizes, compared, suite)))
    return Comparisons(
        suite=whole,
        suite_notes=suite.notes if whole else [],
        comparisons=[replace(each, headline=(each.task, each.evaluator) in heads) for each in tasks + groups],
        baseline_run=baseline.folder.uri,
        candidate_run=candidate.folder.uri,
        reduce=view.reduce,
        cluster_by=view.cluster_by,
        unfinished=[run.folder.uri for run in runs if run.record.status != "finished"],
        stopped=[run.folder.uri for run in runs if stopped_cells(run)],
        unmatched=list(dict.fromkeys(unmatched)),
        mixed=[f"{run.folder.uri}, {w.place}: {w.message}" for run in runs for w in mixed_warnings(run)],
    )


def _suite(candidate: Tables, view: View, evaluators: Sequence[str]) -> tuple[Suite, Sizes]:
    """Where only some evaluators are compared, they are the headlines."""
    record = candidate.record
    if len({cell.task for cell in record.cells}) < 2 and not (record.groups or view.headlines):
        return Suite(), {}
    entries = statistics(candidate, View(reduce=view.reduce), stored_summary(candidate))
    return build_suite(record, entries, [*view.headlines, *evaluators]), task_sizes(record, entries)


def _reducers(questions: list[_Question], candidate: Tables, view: View, notes: list[str]) -> list[str]:
    """That of the candidate's task, if both sides have the epochs for it. `notes` gains those that do not."""
    cells = grouped(candidate.record.cells, lambda cell: cell.task)
    reducers = []
    short: dict[str, list[str]] = {}
    for before, after, _ in questions:
        own = cells[after.task]
        wanted, used = view.wanted(own)[0], view.reducers(own)[0]
        reducers.append(used if before.epochs >= epochs_needed(used) else "mean")
        if reducers[-1] != wanted:
            cause = f"{wanted} needs {epochs_needed(wanted)} epochs"
            short.setdefault(f"compared by {reducers[-1]}, as {cause}", []).append(after.task)
    notes += [f"{named(tasks)}: {how}." for how, tasks in short.items()]
    return reducers


def shared_evaluators(pairs: list[CellPair], names: Sequence[str], baseline: Tables) -> list[_Question]:
    """The evaluators that both cells of each pair have. One that has changed is refused."""
    if not pairs:
        raise UsageError(
            "No cell has one clear counterpart in the baseline. Compare runs of the same task, "
            "and choose a model or variant with --baseline."
        )
    offered = {each.name: each for _, cell in pairs for each in cell.evaluators}
    if not offered:
        raise UsageError("The candidate has no scores to compare. Add some with evalray score.")
    for name in names:
        if name not in offered:
            raise UsageError(
                f'The candidate has no evaluator "{name}".{nearest(name, offered)} '
                f"Choose from: {', '.join(offered)}."
            )
    questions = []
    for before, after in pairs:
        earlier = {each.name: each for each in before.evaluators}
        for each in after.evaluators:
            if each.name not in earlier or (names and each.name not in names):
                continue
            if not _is_same(before, earlier[each.name], after, each):
                raise UsageError(
                    f'"{each.name}" differs between {cell_label(*before.key)} in the baseline and the '
                    f"candidate, so their scores cannot be paired. {_how_to_score(baseline, each)}"
                )
            questions.append((before, after, each))
    asked = {each.name for _, _, each in questions}
    if lacking := [name for name in names or ([] if asked else offered) if name not in asked]:
        raise UsageError(
            f'The baseline has no scores from "{lacking[0]}". {_how_to_score(baseline, offered[lacking[0]])}'
        )
    return questions


def _is_same(before: CellRecord, first: EvaluatorRecord, after: CellRecord, second: EvaluatorRecord) -> bool:
    """A log does not hold the code that scored it, so its evaluators go by their names."""
    if (IMPORTED in before.settings or IMPORTED in after.settings) and not (first.added or second.added):
        return first.direction == second.direction
    return (first.code or first.fingerprint) == (second.code or second.fingerprint)


def expect_same_reads(questions: list[_Question], baseline: Tables, candidate: Tables) -> None:
    theirs, ours = StoredReads(baseline.folder), StoredReads(candidate.folder)
    for before, _, each in questions:
        earlier = next(other.fingerprint for other in before.evaluators if other.name == each.name)
        if names := ours.disagreements(each.fingerprint, theirs, earlier):
            raise UsageError(
                f'"{each.name}" read another {names[0]} in the baseline than in the candidate, '
                f"so their scores cannot be paired. {_how_to_score(baseline, each)}"
            )


def _how_to_score(baseline: Tables, evaluator: EvaluatorRecord) -> str:
    if evaluator.source in CATALOGUES:
        return (
            f"It comes with the task, and so with its definition and {evaluator.source}'s version. Repeat "
            f"the baseline's command with the candidate's of both, and with --out {baseline.folder.uri}. "
            "Answers to unchanged prompts are reused."
        )
    settings = [f"{key}={value!r}" for key, value in evaluator.settings.items() if key != "name"]
    spec = (evaluator.source or evaluator.name) + (f"({', '.join(settings)})" if settings else "")
    command = shlex.join(["evalray", "score", baseline.folder.uri, "--evaluator", spec])
    return f"Score the baseline with the candidate's evaluator (name your own as module:attr):\n  {command}"


def _unmatched(
    pairs: list[CellPair], offered: list[CellRecord], one_run: bool, names: Sequence[str]
) -> Iterator[str]:
    compared = {after.key for _, after in pairs}
    if one_run:
        compared |= {before.key for before, _ in pairs}
    for cell in offered:
        if cell.key not in compared:
            yield f"{cell_label(*cell.key)} is not compared: it has no one clear counterpart."
    if any(IMPORTED in cell.settings for pair in pairs for cell in pair):
        yield "Imported scores are paired by name. Whether the same code gave them cannot be checked."
    for before, after in pairs if not names else ():
        sides = [{each.name for each in cell.evaluators} for cell in (before, after)]
        for name in sorted(sides[0] ^ sides[1]):
            side = "baseline" if name in sides[0] else "candidate"
            yield f'"{name}" is not compared on {after.task}: only the {side} has it.'


def _answers(
    questions: list[_Question],
    reducers: list[str],
    baseline: Tables,
    candidate: Tables,
    view: View,
    flips: int,
) -> list[Paired]:
    with paired_cells(questions, baseline, candidate, view, votes=VOTE in reducers) as (pairing, sides):
        return [
            pairing.pair(*numbers, evaluator, flips, reducer)
            for (_, _, evaluator), numbers, reducer in zip(questions, sides, reducers, strict=True)
        ]


@contextmanager
def paired_cells(
    questions: list[_Question], baseline: Tables, candidate: Tables, view: View, *, votes: bool = False
) -> Iterator[tuple[Pairing, list[tuple[int, int]]]]:
    """The loaded cells, and for each question the numbers of its baseline and its candidate."""
    before = {cell.key: number for number, (cell, _, _) in enumerate(questions)}
    after = {cell.key: number for number, (_, cell, _) in enumerate(questions, len(questions))}
    loads = (
        [(candidate, before | after)] if baseline is candidate else [(baseline, before), (candidate, after)]
    )
    with database.connect(_MEMORY_LIMIT) as db:
        recorded = any(b.recorded or c.recorded for b, c, _ in questions)
        pairing = Pairing(db, view, recorded=recorded, votes=votes)
        for tables, cells in loads:
            pairing.load(tables, cells, [each for _, _, each in questions])
        yield pairing, [(before[b.key], after[c.key]) for b, c, _ in questions]


def _inference(paired: Paired) -> Inference | None:
    sample = paired.differences
    if sample is None:
        return paired.bootstrap
    if sample.binary and sample.clusters == sample.count:
        return binary_pairs(paired.ups, paired.downs, sample.count)
    return numeric_pairs(sample, paired.span, pass_rates=paired.pass_rates)


def _comparison(
    before: CellRecord, after: CellRecord, evaluator: EvaluatorRecord, paired: Paired
) -> Comparison:
    inference = _inference(paired)
    figures = paired.figures | (asdict(inference) if inference else {})
    if any(isinstance(value, float) and not math.isfinite(value) for value in figures.values()):
        raise UsageError(f'The values of "{evaluator.name}" are too large to add up. Scale them down.')
    same_task = before.task == after.task
    return Comparison(
        task=after.task,
        evaluator=evaluator.name,
        baseline=cell_name(before) if same_task else cell_label(*before.key),
        candidate=cell_name(after) if same_task else cell_label(*after.key),
        baseline_cell=before.key,
        candidate_cell=after.key,
        direction=evaluator.direction,
        corpus=evaluator.corpus,
        settings=differences(before, after),
        **figures,
    )


def judged_together(results: Sequence[Comparisons]) -> list[Comparisons]:
    """With Holm's correction over all of them, since each candidate is one more chance of a fluke."""

    def family(found: Comparison) -> tuple[bool, bool]:
        return bool(found.covers), found.tasks is not None

    every = (replace(each, verdict="inconclusive") for one in results for each in one.suite + one.comparisons)
    judged = {key: iter(_with_verdicts(some)) for key, some in grouped(every, family).items()}
    return [
        replace(
            one,
            suite=[next(judged[family(each)]) for each in one.suite],
            comparisons=[next(judged[family(each)]) for each in one.comparisons],
        )
        for one in results
    ]


def _with_verdicts(found: list[Comparison]) -> list[Comparison]:
    adjusted = iter(holm([each.p_value for each in found if each.p_value is not None]))
    return [each if each.p_value is None else _decided(each, next(adjusted)) for each in found]


def _decided(found: Comparison, p_adjusted: float) -> Comparison:
    low, high = found.ci_low, found.ci_high
    if p_adjusted > ALPHA or low is None or high is None or low <= 0 <= high:
        return replace(found, p_adjusted=p_adjusted)
    better = (low > 0) == (found.direction == "maximize")
    return replace(found, p_adjusted=p_adjusted, verdict="better" if better else "worse")


def _with_inputs(found: list[Comparison], tables: Tables) -> list[Comparison]:
    wanted = {(*each.candidate_cell, flip.case_id) for each in found for flip in each.flips}
    if not wanted:
        return found
    ids = pa.array({key[-1] for key in wanted})
    inputs = {}
    for batch in tables.batches("outcomes", ["task", "model", "variant", "case_id", "input"]):
        for row in batch.filter(pc.is_in(batch["case_id"], ids)).to_pylist():
            text = row.pop("input") or ""
            if (key := tuple(row.values())) in wanted:
                inputs[key] = redact(text)[:_INPUT_SHOWN]
        if len(inputs) == len(wanted):
            break
    return [
        replace(
            each,
            flips=[replace(f, input=inputs.get((*each.candidate_cell, f.case_id), "")) for f in each.flips],
        )
        for each in found
    ]
