"""A cell's paired changes from a stored run, case by case, as `compare` pairs them."""

from functools import partial

import numpy as np

from evalray.core.errors import UsageError
from evalray.core.evaluator import SHARE
from evalray.core.plan import PAIRED_BY, cell_label
from evalray.core.reducers import epochs_needed
from evalray.core.steering import TOLD
from evalray.results.pair_cells import across_runs
from evalray.results.stopping.layout import Layout
from evalray.results.stopping.measure import Measure, Term
from evalray.results.stopping.order import Cases, Ranks, read_cases
from evalray.results.stopping.series import COMPARED, Counting, FigureKey, Series, Values, tell_all
from evalray.results.view import field_sql
from evalray.store.folder import Folder
from evalray.store.record import CellKey, CellRecord
from evalray.store.tables import Tables


def version_of(baseline: Tables) -> str:
    """It differs once anything has been run or scored there again."""
    return f"{baseline.stored.created_at.isoformat()}, launch {baseline.stored.launch}"


class Baseline:
    def __init__(self, tables: Tables, layout: Layout, folder: Folder) -> None:
        self.version = version_of(tables)
        self._tables, self._layout, self._folder = tables, layout, folder
        pairs = across_runs(tables.record.cells, layout.record.cells, None)
        self._counterparts = {after.key: before for before, after in pairs}
        self._series: dict[FigureKey, Series] = {}
        self._cases: dict[CellKey, Cases] = {}
        self._places: dict[CellKey, Ranks] = {}

    def changes(self, after: Series) -> Measure:
        """The candidate minus the baseline. Call `read` once all are made."""
        cell, name = self._counterparts.get(after.cell.key), after.figure.name
        if cell is None or all(each.name != name for each in cell.evaluators):
            raise UsageError(
                f'the baseline has no "{name}" for {cell_label(*after.cell.key)}, so that gate cannot pass.'
            )
        if cell.epochs < epochs_needed(after.reducer):
            raise UsageError(f"the baseline has too few epochs for {after.reducer}. Run with --reduce mean.")
        least, most = after.bounds
        if after.cell.key not in self._places:
            self._places[after.cell.key] = self._pair(cell, after)
        if (key := (*cell.key, name)) not in self._series:
            self._series[key] = Series(cell, after.figure, self._cases[cell.key], after.reducer)
        before = self._series[key]
        before.is_deciding = after.is_deciding = True
        # Where compare's worst score may lie, which goes by the values that it finds.
        span = max(most, 1) - min(least, 0)
        values = partial(_changes, before, after, self._places[after.cell.key], span)
        return Measure(after.key, [Term(after, 1, values)], self._layout.order, (-span, span))

    def read(self) -> None:
        tell_all(self._series, self._tables.batches("scores", TOLD))

    def _pair(self, before: CellRecord, after: Series) -> Ranks:
        """The baseline's place of each of the candidate's cases, or -1."""
        recorded = before.recorded or after.cell.recorded
        theirs = _contents(self._tables.folder, before, recorded)
        ours = _contents(self._folder, after.cell, recorded)
        for case_id in (each for each, content in ours.items() if theirs.get(each, content) != content):
            raise UsageError(
                f"case {case_id} of {before.task} differs from the baseline's, so that gate cannot pass. "
                "Run the baseline again on these cases."
            )
        cases = self._cases.setdefault(before.key, Cases(list(theirs), np.arange(len(theirs))))
        return np.array([cases.places.get(each, -1) for each in after.cases.ids], np.int64)


def _contents(folder: Folder, cell: CellRecord, recorded: bool) -> dict[str, str]:
    columns = ["input", "expected"] if recorded else ["case_fingerprint"]
    content = "md5(to_json([input, expected]))" if recorded else "case_fingerprint"
    if field := cell.settings.get(PAIRED_BY):
        columns, content = [*columns, "metadata"], f"coalesce(md5({field_sql(field)}), {content})"
    return read_cases(folder, cell.dataset, content, columns)


def _changes(before: Series, after: Series, places: Ranks, span: float, cut: slice) -> Values:
    theirs = places[cut]
    is_share = after.bounds == SHARE
    counting = COMPARED if is_share else Counting("unknown", "left out")
    old, new = before.values(theirs, counting), after.values(cut, counting)
    low, high = new.low - old.high, new.high - old.low
    unknown = (old.low < old.high) | (new.low < new.high)
    paired = (theirs >= 0) & (old.counted > 0) & (new.counted > 0)
    counted = np.asarray(paired & (before.has_score(theirs) | after.has_score(cut)), float)
    return Values(np.where(unknown, -span, low), np.where(unknown, span, high), counted)
