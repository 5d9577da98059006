"""One figure's scores in one cell, as they arrive, and the value of each case."""

import functools
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalray.core.errors import UsageError
from evalray.core.evaluator import SHARE, Bounds
from evalray.core.plan import cell_label
from evalray.core.reducers import VOTE, epochs_needed
from evalray.results.stopping.order import Cases, Ranks
from evalray.stats.reducers import reduced_sql
from evalray.stats.sequential import Floats
from evalray.store import database
from evalray.store.record import CellRecord, EvaluatorRecord

FigureKey = tuple[str, str, str, str]
Treatment = Literal["worst", "unknown", "left out"]

_UNTOLD, _SCORED, _CRASHED, _ERRED, _LEFT_OUT = range(5)
_KINDS = {"task_failed": _CRASHED, "error": _ERRED}
_ROUNDING = 1e-6
"""Of the range. Single precision can put a share this far above 1."""


class Counting(NamedTuple):
    """How rows without a score enter a mean. Those that are not applicable are always left out."""

    crashes: Treatment
    errors: Treatment


DECIDING = Counting("worst", "unknown")
REPORTED = Counting("left out", "left out")
COMPARED = Counting("worst", "left out")


class Values(NamedTuple):
    """For each case, the ends between which its value lies, and the share of it that enters the mean."""

    low: Floats
    high: Floats
    counted: Floats


def bounds_of(figure: EvaluatorRecord, reducer: str) -> Bounds:
    """Refuses a figure of which a part of the cases proves nothing."""
    if figure.corpus:
        raise UsageError(
            f'"{figure.name}" is a figure of the whole corpus, which no part of the cases can settle. '
            "Decide by a score of each case, or run without --until."
        )
    if reducer == VOTE:
        raise UsageError("there is no valid method for the reducer vote. Choose another with --reduce.")
    if reducer != "mean":
        return SHARE
    if figure.bounds is None:
        raise UsageError(
            f'"{figure.name}" has no known range, so one unseen case could outweigh all the others. Give its '
            "evaluator score_bounds, as in NAME(score_bounds=[0, 1]), or decide by another score."
        )
    return figure.bounds


class Series:
    def __init__(
        self, cell: CellRecord, figure: EvaluatorRecord, cases: Cases, reducer: str = "mean"
    ) -> None:
        self.cell, self.figure, self.cases, self.reducer = cell, figure, cases, reducer
        self.key: FigureKey = (*cell.key, figure.name)
        self.is_deciding = False
        """A score that the method cannot take is then an error."""
        self._told = bytearray(len(cases.ids) * cell.epochs)
        self._kinds = np.frombuffer(self._told, np.uint8).reshape(-1, cell.epochs)
        self._values = np.zeros(self._kinds.shape)
        self._first_untold = 0
        self._bounds = figure.bounds if reducer == "mean" else SHARE
        self.problem: str | None = None
        """Why its scores bound nothing."""

    @property
    def bounds(self) -> Bounds:
        return bounds_of(self.figure, self.reducer)

    @property
    def minimizes(self) -> bool:
        return self.figure.direction == "minimize"

    def tell(self, case_id: str, epoch: int, status: str, value: float | None, passed: bool | None) -> None:
        place = self.cases.places.get(case_id)
        if place is None or epoch >= self.cell.epochs:
            return
        if status != "scored" or value is None:
            self._kinds[place, epoch] = _KINDS.get(status, _LEFT_OUT)
            return
        if self.reducer != "mean":
            if passed is None and value not in (0, 1):
                self._distrust(
                    case_id,
                    f"{value:g} and no pass or fail, which {self.reducer} needs. Run with --reduce mean.",
                )
            value = float((value == 0) == self.minimizes if passed is None else passed)
        elif self._bounds and not self._bounds[0] <= value <= self._bounds[1]:
            least, most = self._bounds
            if max(least - value, value - most) > _ROUNDING * (most - least):
                self._distrust(
                    case_id,
                    f"{value:g}, outside its bounds of {least:g} to {most:g}. "
                    "Correct its score_bounds, or run without --until.",
                )
            else:
                value = min(max(value, least), most)
        self._kinds[place, epoch], self._values[place, epoch] = _SCORED, value

    def reached(self) -> float:
        """The longest prefix of which it has every row. Infinite once it has them all."""
        if self._first_untold >= 0:
            self._first_untold = self._told.find(_UNTOLD, self._first_untold)
        return np.inf if self._first_untold < 0 else self.cases.ranks[self._first_untold // self.cell.epochs]

    def values(self, cut: slice | Ranks, counting: Counting) -> Values:
        """A row that was never told is unknown."""
        kinds, (least, most) = self._kinds[cut], self._bounds or SHARE
        scored, treated = kinds == _SCORED, {_CRASHED: counting.crashes, _ERRED: counting.errors}
        counts = {"worst": np.zeros(len(kinds), int), "unknown": (kinds == _UNTOLD).sum(1)}
        for kind, treatment in treated.items():
            if treatment in counts:
                counts[treatment] = counts[treatment] + (kinds == kind).sum(1)
        total, unknown = (self._values[cut] * scored).sum(1), counts["unknown"]
        tries = scored.sum(1) + counts["worst"] + unknown
        if self.reducer != "mean":
            return self._reduced(total.astype(int), unknown, tries)
        total += counts["worst"] * (most if self.minimizes else least)
        low, high = ((total + unknown * end) / np.maximum(tries, 1) for end in (least, most))
        return Values(low, high, tries / self.cell.epochs)

    def has_score(self, cut: slice | Ranks) -> NDArray[np.bool_]:
        return np.asarray((self._kinds[cut] == _SCORED).any(1))

    def errors(self, cut: slice) -> Values:
        """The share of each case's rows that ended in an error."""
        kinds = self._kinds[cut]
        failed = ((kinds == _CRASHED) | (kinds == _ERRED)).mean(1)
        return Values(failed, failed + (kinds == _UNTOLD).mean(1), np.ones(len(kinds)))

    def _reduced(self, passes: Ranks, unknown: Ranks, tries: Ranks) -> Values:
        needed, low, high = epochs_needed(self.reducer), np.zeros(len(tries)), np.ones(len(tries))
        # Without its unknown rows a case may have too few to be reduced. It could then count as anything.
        known = tries - unknown >= needed
        for count in np.unique(tries[known]):
            table, rows = _reduction(self.reducer, int(count)), known & (tries == count)
            low[rows], high[rows] = table[passes[rows]], table[(passes + unknown)[rows]]
        counted = np.asarray(tries >= needed, float)
        return Values(1 - high, 1 - low, counted) if self.minimizes else Values(low, high, counted)

    def _distrust(self, case_id: str, what: str) -> None:
        self.problem = f'"{self.figure.name}" on {cell_label(*self.cell.key)} gave case {case_id} {what}'
        if self.is_deciding:
            raise UsageError(f"--until can decide nothing: {self.problem} Finished work is kept.")


def tell_all(series: Mapping[FigureKey, Series], tables: Iterable[pa.Table | pa.RecordBatch]) -> None:
    for table in tables:
        keys, rows = (
            zip(*(table[name].to_pylist() for name in names), strict=True)
            for names in (
                ("task", "model", "variant", "evaluator"),
                ("case_id", "epoch", "status", "value", "passed"),
            )
        )
        for key, row in zip(keys, rows, strict=True):
            if key in series:
                series[key].tell(*row)


@functools.cache
def _reduction(reducer: str, tries: int) -> Floats:
    """The value of a case by its number of passes, as a report computes it."""
    query = f"SELECT {reduced_sql(reducer, 'n', str(tries))} FROM range({tries + 1}) AS t(n) ORDER BY n"
    with database.connect() as db:
        return np.array([value for (value,) in db.execute(query).fetchall()], float)
