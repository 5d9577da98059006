"""The rule `gates`: the verdicts that the whole run's check would give, as soon as a prefix shows them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from evalray.core.errors import UsageError
from evalray.core.evaluator import SHARE
from evalray.results.gate_regression import open_baseline
from evalray.results.gate_types import GateResult, Gates, Kind, Verdict, gate_names
from evalray.results.headlines import Headline
from evalray.results.stopping.baseline import Baseline
from evalray.results.stopping.layout import Layout
from evalray.results.stopping.measure import Measure, Term
from evalray.results.stopping.series import DECIDING, Counting
from evalray.results.stopping.stopped import prefix_of
from evalray.results.task_groups import members
from evalray.stats.stopping import RegressionTest, threshold_verdict
from evalray.store.folder import Folder
from evalray.store.record import CellKey, CellStop

_CLAIMS = {
    ("threshold", "passed"): "the whole run meets the threshold of {:g}",
    ("threshold", "failed"): "the whole run does not meet the threshold of {:g}",
    ("max_errors", "passed"): "the whole run's share of errors is within {:g}",
    ("max_errors", "failed"): "the whole run's share of errors is above {:g}",
    ("regression", "passed"): "the whole run rules out a loss of more than {:g}",
    ("regression", "regressed"): "the whole run shows a loss of more than {:g}",
}


@dataclass(frozen=True, eq=False)
class _Test:
    gate: Kind
    measure: Measure
    limit: float

    def verdict(self, prefix: int, alpha: float) -> Verdict | None:
        measure = self.measure
        if self.gate == "regression":
            return RegressionTest(self.limit, measure.heaviest).verdict(measure.gains(prefix), alpha)
        if self.gate == "max_errors" or measure.minimizes:
            return threshold_verdict(measure.draws(prefix).negated(), -self.limit, alpha)
        return threshold_verdict(measure.draws(prefix), self.limit, alpha)


class GateRule:
    """The gates share `alpha`. The first that fails ends the run."""

    def __init__(self, layout: Layout, gates: Gates, alpha: float, folder: Folder | None) -> None:
        self._layout, self._gates, self._alpha = layout, gates, alpha
        self._used: set[str] = set()
        tables = open_baseline(gates, None) if gates.has_margin else None
        self._baseline = None if tables is None or folder is None else Baseline(tables, layout, folder)
        self._tests = [*self._thresholds(), *self._errors(), *self._regressions()]
        margins = gates.margin if isinstance(gates.margin, Mapping) else ()
        for name in {*gates.thresholds, *margins} - self._used:
            raise UsageError(
                f'a gate names "{name}", which is not among the figures that the evaluators declare. '
                "Check its spelling, or name it in its evaluator's get_figures."
            )
        self.measures = [each.measure for each in self._tests]
        self._settled: dict[_Test, tuple[Verdict, int]] = {}

    def look(self, prefix: int) -> None:
        for test in self._tests if prefix < len(self._layout.order) else ():
            if test not in self._settled and (
                verdict := test.verdict(prefix, self._alpha / len(self._tests))
            ):
                self._settled[test] = verdict, prefix

    def unsettled(self) -> Sequence[Measure]:
        return (
            [] if self._has_failed() else [each.measure for each in self._tests if each not in self._settled]
        )

    def needs_every_case(self) -> bool:
        return (self._gates.no_new_failures or not self._tests) and not self._has_failed()

    def decision(self) -> dict[str, Any]:
        """`passed` is None where the cases ran out, and the ordinary check decides."""
        is_open = self.unsettled() or self.needs_every_case()
        return {
            "passed": None if is_open else not self._has_failed(),
            "baseline": self._baseline and self._baseline.version,
            "gates": [asdict(self._result(test, *found)) for test, found in self._settled.items()],
        }

    def at_the_stop(self, stops: Mapping[CellKey, CellStop]) -> list[GateResult]:
        """In place of the looks: what is settled by as much of each cell as it ran in order."""
        population, results = len(self._layout.order), []
        for test in self._tests:
            series = [each.series for each in test.measure.terms]
            ends = [
                prefix_of(each, stops[each.cell.key], population) for each in series if each.cell.key in stops
            ]
            if ends and (verdict := test.verdict(min(ends), self._alpha / len(self._tests))):
                results.append(self._result(test, verdict, min(ends)))
        return results

    def _has_failed(self) -> bool:
        return any(verdict != "passed" for verdict, _ in self._settled.values())

    def _result(self, test: _Test, verdict: Verdict, prefix: int) -> GateResult:
        measure = test.measure
        cases = sum(each.series.cases.within(prefix) for each in measure.terms)
        total = sum(each.series.cell.cases for each in measure.terms)
        figure, (task, model, variant, evaluator) = measure.figure(prefix, self._alpha), measure.key
        confidence, claim = f"{100 * (1 - self._alpha):g}%", _CLAIMS[test.gate, verdict].format(test.limit)
        return GateResult(
            gate=test.gate,
            task=task,
            model=model,
            variant=variant,
            evaluator=evaluator,
            verdict=verdict,
            value=figure["mean"],
            limit=test.limit,
            ci_low=figure["ci_low"],
            ci_high=figure["ci_high"],
            message=f"Settled after {cases:,} of {total:,} cases: with {confidence} confidence, {claim}.",
        )

    def _limit(self, limits: Mapping[str, float], task: str, name: str, *, group: bool) -> float | None:
        names = [each for each in gate_names(task, name, group=group) if each in limits]
        self._used.update(names)
        return limits[names[0]] if names else None

    def _figures(self) -> Iterator[tuple[Headline, tuple[str, str], bool]]:
        """Each cell's, then each group's, with its model and variant, and whether it is a group's."""
        for cell in self._layout.cells.values():
            for each in cell.evaluators:
                yield Headline(cell.task, each.name, (cell.task,)), cell.key[1:], False
        for group, name, cells in members(self._layout.record):
            yield Headline(group.name, name, tuple(each.task for each in cells)), cells[0].key[1:], True

    def _thresholds(self) -> Iterator[_Test]:
        layout = self._layout
        for head, who, is_group in self._figures():
            limit = self._limit(self._gates.thresholds, head.task, head.evaluator, group=is_group)
            if limit is not None:
                series = (layout.series_of(layout.cells[task, *who], head.evaluator) for task in head.tasks)
                # The check holds a crash against a share. On any other scale it leaves the crash out.
                are_shares = all(each.bounds == SHARE for each in series)
                counting = DECIDING if are_shares else Counting("unknown", "unknown")
                yield _Test("threshold", layout.measure([head], who, counting), limit)

    def _errors(self) -> Iterator[_Test]:
        layout, limit = self._layout, self._gates.max_errors
        if limit is None:
            return
        for cell in layout.cells.values():
            if not cell.evaluators:
                raise UsageError(f"{cell.task} has no evaluator, so nothing tells its errors. Give it one.")
            for each in cell.evaluators:
                series = layout.series_of(cell, each.name)
                measure = Measure(series.key, [Term(series, 1, series.errors)], layout.order, SHARE)
                yield _Test("max_errors", measure, limit)

    def _regressions(self) -> Iterator[_Test]:
        layout, margins, baseline = self._layout, self._gates.margin, self._baseline
        if margins is None or baseline is None:
            return
        for head, who, is_group in self._figures():
            margin = None if is_group else margins
            if isinstance(margins, Mapping):
                margin = self._limit(margins, head.task, head.evaluator, group=is_group)
            if isinstance(margin, int | float):
                if is_group:
                    raise UsageError(
                        f"there is no valid method for a margin on the group {head.task}. "
                        f"Give its tasks margins, or give the group a threshold."
                    )
                series = layout.series_of(layout.cells[head.task, *who], head.evaluator)
                yield _Test("regression", baseline.changes(series), margin)
        baseline.read()
