"""Holds a stored run against gates. What cannot be shown to pass does not pass."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from evalray.core.errors import UsageError
from evalray.core.names import nearest
from evalray.core.plan import Plan, TaskGroup, cell_label, flat_groups
from evalray.results.contests import verdict_spending
from evalray.results.gate_cases import with_cases
from evalray.results.gate_regression import check_baseline, open_baseline, regressions
from evalray.results.gate_types import GateReport, GateResult, Gates, gate_names, limit_for, result_at
from evalray.results.last_check import store_last_check
from evalray.results.mixed import mixed_warnings
from evalray.results.reuse import read_reuse
from evalray.results.statistics import statistics
from evalray.results.task_groups import GroupEntry, group_entries
from evalray.results.view import DEFAULT_VIEW, View
from evalray.store.record import GroupRecord
from evalray.store.summary import SummaryEntry
from evalray.store.tables import Tables

__all__ = ["GateReport", "GateResult", "Gates", "check", "check_plan", "within_plan"]


# Sums of floats drift in their last digits, and a mean that equals its threshold must pass.
_ROUNDING = 1e-12

_COST = """
SELECT sum(cost),
    count(*) FILTER (cost IS NULL AND coalesce(input_tokens, 0) + coalesce(output_tokens, 0) > 0),
    count(*) FILTER (cost_incomplete)
FROM (
    SELECT model, cost, input_tokens, output_tokens, cost_incomplete FROM outcomes
    UNION ALL SELECT model, cost, input_tokens, output_tokens, cost_incomplete FROM scores
    UNION ALL SELECT NULL, cost, input_tokens, output_tokens, cost_incomplete FROM verdicts
) WHERE model IS NULL OR list_contains($models, model)
"""
_NEVER_SEEN = """
SELECT task, model, variant FROM outcomes WHERE model <> '' AND list_contains($models, model)
GROUP BY ALL HAVING count(model_calls) + count(cost) = 0 ORDER BY ALL LIMIT 1
"""


def check(tables: Tables, gates: Gates, view: View = DEFAULT_VIEW) -> GateReport:
    if not gates:
        raise UsageError("There is no gate to check. Give thresholds, max_errors, max_cost or against.")
    if view.by is not None:
        raise UsageError("Gates hold for whole cells, and take no break-down. Leave out by.")
    record = tables.record
    had = [(cell.task, each.name) for cell in record.cells for each in cell.evaluators]
    _refuse(_unknown_names(gates, had, record.groups))
    baseline = open_baseline(gates, tables.folder.uri)
    entries = statistics(tables, view)
    figures = [*entries, *group_entries(record, entries)]
    results = [*_unfinished(tables), *_mixed(tables, "")]
    if baseline is not None:
        results += _mixed(baseline, "In the baseline, ")
    results += [
        _threshold(e, limit) for e in figures if (limit := limit_for(e, gates.thresholds)) is not None
    ]
    if gates.max_errors is not None:
        results += [_errors(entry, gates.max_errors) for entry in entries]
    if gates.max_cost is not None:
        results.append(_cost(tables, gates.max_cost))
    if baseline is not None and gates.has_margin:
        results += regressions(tables, baseline, gates, figures, view)
    if baseline is not None and gates.no_new_failures:
        from evalray.results.gate_new_failures import new_failures

        results += new_failures(tables, baseline, entries)
    if record.stopping:
        from evalray.results.stopping.gate_check import after_the_stop

        results = after_the_stop(tables, baseline, gates, view, entries, results)
    results = with_cases(tables, results, entries)
    checked = GateReport(results, read_reuse(tables), baseline.folder.uri if baseline else None)
    store_last_check(tables, checked)
    return checked


def check_plan(plan: Plan, gates: Gates) -> None:
    """Refuses gates that could not be checked after this plan, before anything is paid for."""
    _refuse(_unknown_in_plan(plan, gates))
    for cell in plan.cells if gates.max_cost is not None else ():
        if cell.client and not cell.client.endpoint.is_priced:
            raise UsageError(
                f"A cost gate needs prices. Give {cell.model} an input_price and an output_price."
            )
    if baseline := open_baseline(gates, plan.policy.out):
        check_baseline(plan, baseline, gates)


def within_plan(plan: Plan, gates: Gates, stated: Collection[str]) -> tuple[Gates, list[str]]:
    """The gates without the names that the plan lacks, `stated` ones apart, and the names left out."""
    left = [name for name in _unknown_in_plan(plan, gates) if name not in stated]
    gates = replace(gates, thresholds={k: v for k, v in gates.thresholds.items() if k not in left})
    if isinstance(gates.margin, Mapping):
        margin = {name: value for name, value in gates.margin.items() if name not in left}
        against = gates.against if margin or gates.no_new_failures else None
        gates = replace(gates, margin=margin or None, against=against)
    return gates, left


def _unknown_in_plan(plan: Plan, gates: Gates) -> dict[str, str]:
    own = [(cell.task, each) for cell in plan.cells for each in cell.evaluators]
    figures = [(task, name) for task, each in own for name in each.get_figures() or [each.get_name()]]
    # The keys of a dict are known only once it has been returned.
    prefixes = (name for task, each in own for name in gate_names(task, f"{each.get_name()}.", group=False))
    return _unknown_names(gates, figures, flat_groups(plan.groups), tuple(prefixes))


def _refuse(unknown: Mapping[str, str]) -> None:
    for name, hint in unknown.items():
        raise UsageError(f'A gate names the evaluator "{name}", which this run lacks.{hint}')


def _unknown_names(
    gates: Gates,
    figures: Sequence[tuple[str, str]],
    groups: Iterable[TaskGroup | GroupRecord],
    open_ended: tuple[str, ...] = (),
) -> dict[str, str]:
    """Each with a hint. `figures` are tasks with evaluators. A name may begin with one of `open_ended`."""
    had = set(figures)
    of_groups = [
        name
        for group in groups
        for evaluator in group.weights
        if any((task, evaluator) in had for task in group.tasks)
        for name in gate_names(group.name, evaluator, group=True)
    ]
    listed = list(dict.fromkeys([*(evaluator for _, evaluator in figures), *of_groups]))
    known = [*listed, *(gate_names(*each, group=False)[0] for each in figures)]
    return {
        name: nearest(name, known if ":" in name else listed) or f" It has: {', '.join(listed) or 'none'}."
        for name in (*gates.thresholds, *(gates.margin if isinstance(gates.margin, Mapping) else ()))
        if name not in known and not name.startswith(open_ended)
    }


def _unfinished(tables: Tables) -> Iterator[GateResult]:
    if tables.record.status != "finished":
        yield GateResult(gate="finished", verdict="failed", message="An unfinished run never passes.")


def _mixed(tables: Tables, where: str) -> Iterator[GateResult]:
    for each in mixed_warnings(tables):
        cell: Any = {name: getattr(each, name) for name in ("task", "model", "variant")}
        message = f"{where}{each.message} {each.cure}"
        yield GateResult(gate="whole_run", verdict="inconclusive", message=message, **cell)


def _threshold(entry: SummaryEntry, limit: float) -> GateResult:
    result = partial(
        result_at,
        entry,
        "threshold",
        value=entry.mean,
        limit=limit,
        ci_low=entry.ci_low,
        ci_high=entry.ci_high,
    )
    if entry.mean is None and entry.note:
        return result("inconclusive", "There is no figure to check. The report says why.")
    if entry.mean is None:
        return result("inconclusive", "No row has a value, so there is no mean.")
    lower_is_better = entry.direction == "minimize"

    def meets(mean: float) -> bool:
        return (mean - limit if lower_is_better else limit - mean) <= _ROUNDING * abs(limit)

    bound = f"the {'ceiling' if lower_is_better else 'floor'} of {limit:g}"
    kind = "group's figure" if isinstance(entry, GroupEntry) else "corpus figure" if entry.corpus else "mean"
    if entry.reduce != "mean":
        kind += f" under {entry.reduce}"
    mean = f"The {kind}, {entry.mean:.6g} over {entry.scored:,} of {entry.total:,} rows,"
    if not meets(entry.mean):
        return result("failed", f"{mean} is {'above' if lower_is_better else 'below'} {bound}.")
    # Otherwise a model could raise its mean by crashing on the hard cases.
    worst = entry.mean_high if lower_is_better else entry.mean_low
    if entry.scored + entry.not_applicable < entry.total and worst is not None and not meets(worst):
        return result(
            "inconclusive", f"{mean} meets {bound}, but the unscored rows could make it {worst:.6g}."
        )
    return result("passed", f"{mean} meets {bound}.")


def _errors(entry: SummaryEntry, limit: float) -> GateResult:
    share, over = entry.error_share, entry.error_share > limit
    message = (
        f"{entry.task_errors + entry.evaluator_errors:,} of {entry.total:,} ended in an error "
        f"({share * 100:.4g}%), {'above' if over else 'within'} the ceiling of {limit * 100:g}%."
    )
    return result_at(entry, "max_errors", "failed" if over else "passed", message, value=share, limit=limit)


def _cost(tables: Tables, limit: float) -> GateResult:
    models = {"models": list({cell.model for cell in tables.record.cells})}
    with tables.connect() as db:
        db.register("verdicts", verdict_spending(tables))
        ((cost, unpriced, incomplete),) = db.execute(_COST, models).fetchall()
        unseen = db.execute(_NEVER_SEEN, models).fetchone()
    result = partial(GateResult, gate="max_cost", value=cost, limit=limit)
    if cost is not None and cost > limit * (1 + _ROUNDING):
        return result(verdict="failed", message=f"The run cost {cost:.6g}, above the ceiling of {limit:g}.")
    if cost is None or unpriced:
        gap = f"The tokens of {unpriced:,} of the rows have no price" if unpriced else "No row has a cost"
        return result(verdict="inconclusive", message=f"{gap}. Models need input_price and output_price.")
    if incomplete or unseen:
        gap = (
            f"No model call of {cell_label(*unseen)} was seen"
            if unseen
            else f"{incomplete:,} of the rows may have calls that were not seen, or lack usage or a price"
        )
        return result(
            verdict="inconclusive", message=f"{gap}, so the run may have cost more than {cost:.6g}."
        )
    return result(verdict="passed", message=f"The run cost {cost:.6g}, within the ceiling of {limit:g}.")
