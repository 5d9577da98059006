"""Gates on a run that stopped early. A verdict stands only if the run's prefix shows it for all cases."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from evalray.core.errors import UsageError
from evalray.core.reducers import is_asked
from evalray.core.steering import TOLD
from evalray.results.gate_types import GateResult, Gates
from evalray.results.stopping.baseline import version_of
from evalray.results.stopping.gate_rule import GateRule
from evalray.results.stopping.layout import Layout
from evalray.results.stopping.order import read_clusters
from evalray.results.stopping.series import tell_all
from evalray.results.stopping.stopped import cut_short
from evalray.results.view import View
from evalray.store.record import CellKey, CellStop, Stopping
from evalray.store.summary import SummaryEntry
from evalray.store.tables import Tables

_OF_THE_RUN = ("finished", "whole_run", "max_cost")
_NAMING = ("gate", "task", "model", "variant", "evaluator", "limit")
_UNSETTLED = "The run stopped early, before this gate was settled."
_WAY_OUT = "To finish it, run it again without --until."


def after_the_stop(
    tables: Tables,
    baseline: Tables | None,
    gates: Gates,
    view: View,
    entries: Sequence[SummaryEntry],
    results: list[GateResult],
) -> list[GateResult]:
    """`results` are those of the ordinary check, which takes the stored rows for the whole run."""
    record = tables.record
    stops, stopping = cut_short(record, entries), record.stopping
    if not stops or stopping is None:
        return results
    places = {*stops, *((g.name, *key[1:]) for g in record.groups for key in stops if key[0] in g.tasks)}
    doubted = [e for e in results if e.gate not in _OF_THE_RUN and (not e.task or _key(e)[1:4] in places)]
    known, cause = {_key(each): each for each in _stored(stopping, baseline, view)}, _UNSETTLED
    if any(_key(each) not in known for each in doubted):
        try:
            known = {_key(each): each for each in _fresh(tables, stopping, stops, gates, view)} | known
        except UsageError as error:
            cause = f"The run stopped early, and {error}"

    def settled(result: GateResult) -> GateResult:
        if (found := known.get(_key(result))) is None:
            names = {name: getattr(result, name) for name in _NAMING}
            return GateResult(verdict="inconclusive", message=f"{cause} {_WAY_OUT}", **names)
        return found if found.passed else replace(found, cases=result.cases, more_cases=result.more_cases)

    return [settled(each) if each in doubted else each for each in results]


def _key(result: GateResult) -> tuple[object, ...]:
    return tuple(getattr(result, name) for name in _NAMING)


def _stored(stopping: Stopping, baseline: Tables | None, view: View) -> Iterator[GateResult]:
    """What the run was stopped for. The evidence may have weakened again in a cell that had to go on."""
    decision = stopping.decision or {}
    is_same = baseline and decision.get("baseline") == version_of(baseline)
    for each in decision.get("gates", ()) if not is_asked(view.reduce) else ():
        if each["gate"] != "regression" or (is_same and view.cluster_by == stopping.cluster_by):
            yield GateResult(**each)


def _fresh(
    tables: Tables, stopping: Stopping, stops: Mapping[CellKey, CellStop], gates: Gates, view: View
) -> list[GateResult]:
    datasets = {cell.dataset for cell in tables.stored.cells}
    clusters = {each: read_clusters(tables.folder, each, stopping.cluster_by) for each in datasets}
    layout = Layout(tables.stored, clusters, stopping.seed, view)
    if any(layout.follows[each.task] != each.order for each in stops.values()):
        raise UsageError("its tasks have changed since.")
    if gates.has_margin and view.cluster_by != stopping.cluster_by:
        raise UsageError("it had another --cluster-by.")
    rule = GateRule(layout, gates, 1 - stopping.confidence, tables.folder)
    tell_all(layout.series, tables.batches("scores", TOLD))
    return rule.at_the_stop(stops)
