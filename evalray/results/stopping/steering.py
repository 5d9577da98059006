"""What the engine follows under `--until`: it takes scores, looks at fixed prefixes, and stops cells."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from evalray.core.errors import UsageError, about
from evalray.core.plan import Policy
from evalray.core.steering import CellKey, Course, Standing
from evalray.core.until import Until, parse_until
from evalray.results.gate_types import Gates
from evalray.results.stopping.gate_rule import GateRule
from evalray.results.stopping.layout import Layout
from evalray.results.stopping.measure import Measure
from evalray.results.stopping.order import check_field, read_clusters
from evalray.results.stopping.rules import Best, Rule, Width
from evalray.results.stopping.series import tell_all
from evalray.stats.sequential import looks
from evalray.store.folder import Folder
from evalray.store.record import CellRecord, CellStop, RunRecord, Stopping


def gates_of(policy: Policy, gates: Gates | None = None) -> Gates:
    """With those that `gates(…)` names in its brackets."""
    until, gates = parse_until(policy.until), gates or Gates()
    if until is None or until.rule != "gates":
        return gates
    with about("--until"):
        gates = replace(gates, **until.settings)
        if not gates:
            raise UsageError(
                "there is no gate to settle. Give --threshold, --max-errors or --against, "
                "or name them as in gates(thresholds={'exact': 0.8})."
            )
        if gates.max_cost is not None:
            raise UsageError(
                "a cost has no upper bound, so no part of the cases can settle --max-cost. "
                "Use --cost-budget to cap what is spent."
            )
    return gates


def steering_of(policy: Policy, gates: Gates | None = None) -> "EarlyStopping | None":
    until = parse_until(policy.until)
    return None if until is None else EarlyStopping(until, policy, gates_of(policy, gates))


class EarlyStopping:
    """A `Steering`. The last look, at every case, stops nothing: the run then ends as any other does."""

    def __init__(self, until: Until, policy: Policy, gates: Gates) -> None:
        self._until, self._policy, self._gates = until, policy, gates
        self.rule = until.rule
        self._alpha = 1 - policy.confidence
        self._stopped: dict[CellKey, int] = {}
        self._ends: dict[Measure, int] = {}
        self._is_decided = False

    def begin(self, folder: Folder, record: RunRecord) -> Mapping[CellKey, Course]:
        policy = self._policy
        with about("--until"):
            cells = (
                _with_kept(record.cells) if self.rule == "best" else [c for c in record.cells if not c.kept]
            )
            datasets = dict.fromkeys(cell.dataset for cell in cells)
            clusters = {each: read_clusters(folder, each, policy.cluster_by) for each in datasets}
            check_field(list(clusters.values()), policy.cluster_by)
            return self.follow(
                Layout(record.model_copy(update={"cells": cells}), clusters, policy.seed), folder
            )

    def follow(self, layout: Layout, folder: Folder | None = None) -> Mapping[CellKey, Course]:
        """`begin`, once the cases are read. Only a regression gate needs the `folder`."""
        settings = self._until.settings
        self._rule: Rule
        if self.rule == "best":
            self._rule = Best(layout, settings.get("margin", 0), self._alpha)
        elif self.rule == "width":
            self._rule = Width(layout, settings["width"], self._alpha)
        else:
            self._rule = GateRule(layout, self._gates, self._alpha, folder)
        self._deciding = {term.series.cell.key for each in self._rule.measures for term in each.terms}
        needs: dict[CellKey, set[str]] = {key: set() for key in layout.cells}
        for key, cell in layout.cells.items():
            if key not in self._deciding and cell.evaluators:
                layout.series_of(cell, cell.evaluators[0].name)  # So that its prefix is whole when it stops.
        for series in layout.series.values():
            needs[series.cell.key].add(series.figure.source or series.figure.name)
        self._layout, self._looks = layout, looks(len(layout.order))
        self._next_look = next(self._looks)
        return {key: Course(layout.ranks(cell), needs[key]) for key, cell in layout.cells.items()}

    def tell(self, scores: pa.Table) -> None:
        tell_all(self._layout.series, [scores])

    def standing(self) -> Standing:
        population = len(self._layout.order)
        reached = self._reached()
        while not self._is_decided and self._next_look <= reached:
            self._rule.look(self._next_look)
            if self._next_look == population:
                self._is_decided = True
            else:
                if self._stop_cells(self._next_look):
                    reached = self._reached()
                self._next_look = next(self._looks)
        settled = len(self._stopped) == len(self._layout.cells)
        return Standing(reached, self._next_look, dict(self._stopped), settled)

    def stopping(self) -> Stopping:
        self.standing()
        policy, layout = self._policy, self._layout
        stops = [self._stop(layout.cells[key], prefix) for key, prefix in self._stopped.items()]
        return Stopping(
            rule=self.rule,
            settings={} if self.rule == "gates" else dict(self._until.settings),
            seed=policy.seed,
            confidence=policy.confidence,
            cluster_by=policy.cluster_by,
            decision=self._decision() if self._is_decided else None,
            cells=stops,
        )

    def _reached(self) -> int:
        running = (each for each in self._layout.series.values() if each.cell.key not in self._stopped)
        ends = [each.reached() for each in running] or [max(self._stopped.values(), default=0)]
        return int(min(len(self._layout.order), *ends))

    def _stop_cells(self, prefix: int) -> bool:
        """A cell that no measure covers goes on for as long as its model does, or else as the run does."""
        if self._rule.needs_every_case():
            return False
        unsettled, before = self._rule.unsettled(), len(self._stopped)
        self._is_decided = not unsettled
        for each in set(self._rule.measures).difference(unsettled):
            self._ends.setdefault(each, prefix)
        needed = {term.series.cell.key for each in unsettled for term in each.terms}
        done = {key[1:] for key in self._deciding} - {key[1:] for key in needed}
        for key in self._layout.cells:
            if not unsettled or (key not in needed if key in self._deciding else key[1:] in done):
                self._stopped.setdefault(key, prefix)
        return len(self._stopped) > before

    def _stop(self, cell: CellRecord, prefix: int) -> CellStop:
        return CellStop(
            task=cell.task,
            model=cell.model,
            variant=cell.variant,
            draws=prefix,
            cases=self._layout.cases(cell).within(prefix),
            order=self._layout.follows[cell.task],
        )

    def _decision(self) -> dict[str, Any]:
        figures = []
        for each in self._rule.measures if self.rule != "gates" else ():
            prefix, series = self._ends.get(each, len(self._layout.order)), [t.series for t in each.terms]
            place = dict(zip(("task", "model", "variant", "evaluator"), each.key, strict=True))
            basis = {
                "cases": sum(one.cases.within(prefix) for one in series),
                "total_cases": sum(one.cell.cases for one in series),
                "terms": [[one.cell.task, one.figure.name, one.reducer] for one in series],
            }
            figures.append(place | each.figure(prefix, self._alpha) | basis)
        return self._rule.decision() | {"figures": figures}


def _with_kept(cells: list[CellRecord]) -> list[CellRecord]:
    """A cell that `--add` keeps may have been stored before its evaluators declared their bounds."""
    planned = {(e.name, e.fingerprint): e for cell in cells if not cell.kept for e in cell.evaluators}
    return [
        cell.model_copy(
            update={"evaluators": [planned.get((e.name, e.fingerprint), e) for e in cell.evaluators]}
        )
        if cell.kept
        else cell
        for cell in cells
    ]
