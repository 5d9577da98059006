"""A run as one table: models by tasks, each task with its headline figure, and their average."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from evalray.core.plan import cell_label
from evalray.core.values import grouped
from evalray.results.headlines import Headline, headlines
from evalray.results.stopping.decided import NO_INTERVAL, decided_average
from evalray.results.task_groups import group_entries
from evalray.stats.corpus import CUSTOM
from evalray.stats.intervals import Estimate
from evalray.stats.weighted import Part, weighted_estimate
from evalray.store.record import CellRecord, RunRecord
from evalray.store.summary import SummaryEntry, estimate_columns

SUITE = "suite"
"""What the average is called wherever it stands among tasks."""

_SHARES = ("share", "maximize")
_FORMULAS_OF_SHARES = (None, CUSTOM, "ratio")
_MOST_NAMED = 3

_Contender = tuple[str, str]
"""A model and a variant."""


@dataclass(frozen=True, kw_only=True)
class SuiteColumn:
    task: str
    """The name of a task, or of a group that stands for its tasks."""
    evaluator: str
    """The headline. Empty if the task has no evaluators."""
    reduce: str = "mean"
    direction: str | None = None
    tasks: list[str] = field(default_factory=list)
    """The task itself, or all that lie in the group."""
    left_out: str | None = None
    """Why the average does not cover it, in words that can follow "as"."""


@dataclass(frozen=True, kw_only=True)
class SuiteFigure:
    mean: float | None = None
    stderr: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    scored: int = 0
    total: int = 0
    missing: int = 0
    """Rows that have an error or are pending, and so are not in the mean."""


@dataclass(frozen=True, kw_only=True)
class SuiteRow:
    model: str
    variant: str
    figures: list[SuiteFigure | None]
    """One for each column. None where this model was not given the task."""
    average: SuiteFigure | None = None
    """Every covered column counts the same. None unless the row has a figure in each."""
    note: str | None = None
    """Why it has no average, or no interval, where the suite has an average."""

    @property
    def label(self) -> str:
        return cell_label("", self.model, self.variant)


@dataclass(frozen=True, kw_only=True)
class Suite:
    columns: list[SuiteColumn] = field(default_factory=list)
    rows: list[SuiteRow] = field(default_factory=list)
    covers: list[str] = field(default_factory=list)
    """The tasks and groups in the average. It takes two, so this is empty in a run of one task."""
    direction: str | None = None
    """Of the average."""
    notes: list[str] = field(default_factory=list)
    """Sentences that say what the average leaves out, and why."""


def build_suite(
    record: RunRecord,
    entries: Sequence[SummaryEntry],
    chosen: Sequence[str] = (),
    reduced: Sequence[SummaryEntry] = (),
) -> Suite:
    """`chosen` overrides the stored headlines, as `--headline` does.

    `reduced` holds the entries under further reducers, each of which adds a column outside the average.
    """
    cells = grouped(record.cells, lambda cell: cell.task)
    contenders = _contenders(record.cells)
    found = _by_column([*entries, *group_entries(record, entries)])
    heads = headlines(record, entries, chosen)
    own = {head.task: found.get((head.task, head.evaluator), {}) for head in heads}
    reasons = _reasons(heads, own, cells, len(contenders))
    covered = [head for head in heads if head.task not in reasons]
    columns = [(_column(head, own[head.task], reasons.get(head.task)), own[head.task]) for head in heads]
    for some in grouped(reduced, lambda entry: entry.reduce).values():
        further = _by_column([*some, *group_entries(record, some)])
        columns += [
            (_column(head, theirs, "it is a further reducer of the task"), theirs)
            for head in heads
            if (theirs := further.get((head.task, head.evaluator)))
        ]
    order = list(own)
    columns.sort(key=lambda each: order.index(each[0].task))
    rows = [
        SuiteRow(model=key[0], variant=key[1], figures=[_figure(theirs.get(key)) for _, theirs in columns])
        for key in contenders
    ]
    if covered:
        rows = [_averaged(row, covered, own, cells) for row in rows]
        if record.stopping:
            rows = [_after_stopping(row, covered, record, entries) for row in rows]
    return Suite(
        columns=[column for column, _ in columns],
        rows=rows,
        covers=[head.task for head in covered],
        direction=next(iter(own[covered[0].task].values())).direction if covered else None,
        notes=list(_coverage(heads, reasons)),
    )


def part_of(entry: SummaryEntry, cells: Sequence[CellRecord], weight: float = 1) -> Part:
    """An entry as a term of an average. `cells` are those of its task, or of its group's tasks."""
    own = [cell for cell in cells if cell.key[1:] == entry.key[1:3]]
    assert entry.mean is not None
    cases = entry.clusters or entry.scored / max(cell.epochs for cell in own)
    return Part(weight, entry.mean, entry.stderr, cases, frozenset(cell.dataset for cell in own))


def is_rate(entry: SummaryEntry) -> bool:
    return entry.binary or entry.reduce != "mean"


def _contenders(cells: Sequence[CellRecord]) -> list[_Contender]:
    """Checkpoints go by step, whatever the order of their launches. Other models keep their places."""
    keys = dict.fromkeys((cell.model, cell.variant) for cell in cells)
    steps = {(cell.model, cell.variant): cell.step for cell in cells if cell.step is not None}
    by_step = iter(sorted(steps, key=steps.__getitem__))
    return [next(by_step) if key in steps else key for key in keys]


def _by_column(entries: Sequence[SummaryEntry]) -> dict[tuple[str, str], dict[_Contender, SummaryEntry]]:
    columns = grouped(entries, lambda entry: (entry.task, entry.evaluator))
    return {key: {(each.model, each.variant): each for each in some} for key, some in columns.items()}


def _column(head: Headline, own: Mapping[_Contender, SummaryEntry], left_out: str | None) -> SuiteColumn:
    # Runs that are read together may each have their own.
    reducers = dict.fromkeys(each.reduce for each in own.values() if each.mean is not None)
    return SuiteColumn(
        task=head.task,
        evaluator=head.evaluator,
        reduce=" or ".join(reducers) or "mean",
        direction=next((each.direction for each in own.values()), None),
        tasks=list(head.tasks),
        left_out=left_out,
    )


def _figure(entry: SummaryEntry | None) -> SuiteFigure | None:
    if entry is None:
        return None
    return SuiteFigure(
        **estimate_columns(Estimate(entry.mean, entry.stderr, entry.ci_low, entry.ci_high)),
        scored=entry.scored,
        total=entry.total,
        missing=entry.task_errors + entry.evaluator_errors + entry.pending,
    )


def _reasons(
    heads: Sequence[Headline],
    own: Mapping[str, Mapping[_Contender, SummaryEntry]],
    cells: Mapping[str, list[CellRecord]],
    contenders: int,
) -> dict[str, str]:
    """Why each column that the average does not cover is left out."""
    reasons: dict[str, str] = {}
    counted: set[str] = set()
    for head in heads:
        entries = list(own[head.task].values())
        if not head.evaluator:
            reasons[head.task] = "there is no evaluator"
        elif all(each.mean is None and each.labels and not each.corpus for each in entries) and entries:
            reasons[head.task] = "there are labels and no values"
        elif 2 * len(entries) <= contenders:
            reasons[head.task] = "half of the rows or more lack the figure"
        elif len({(each.direction, each.reduce) for each in entries if each.mean is not None}) > 1:
            reasons[head.task] = "the rows differ in direction or reducer"
        elif counted.intersection(head.tasks):
            reasons[head.task] = "an earlier column holds some of the same tasks"
        else:
            counted.update(head.tasks)

    def remaining() -> list[Headline]:
        return [head for head in heads if head.task not in reasons]

    def question(head: Headline) -> tuple[str, frozenset[str]]:
        return head.evaluator, frozenset(cell.dataset for task in head.tasks for cell in cells[task])

    for rivals in grouped(remaining(), question).values():
        if len(rivals) > 1:
            reasons |= {head.task: "they are rivals on the same cases" for head in rivals}
    scales = grouped(remaining(), lambda head: _scale(list(own[head.task].values())))
    best = max(
        scales, key=lambda key: (key == _SHARES and len(scales[key]) > 1, len(scales[key])), default=()
    )
    for scale, some in scales.items():
        if scale != best or len(some) < 2:
            reasons |= {head.task: _off_scale(scale, best, len(scales[best])) for head in some}
    return reasons


def _scale(entries: Sequence[SummaryEntry]) -> tuple[str | None, ...]:
    """Columns may be averaged if they agree in this. Other figures than shares go by their evaluator."""
    first = entries[0]
    if all(_is_share(each) for each in entries):
        return "share", first.direction
    return first.evaluator, first.direction, first.corpus


def _is_share(entry: SummaryEntry) -> bool:
    if entry.corpus not in _FORMULAS_OF_SHARES:
        return False
    if entry.mean is None or entry.reduce != "mean":
        return True
    if entry.corpus and entry.direction == "minimize":
        return False  # Such as a catalogue's bits per byte, which may well be under 1.
    return entry.bounded is not False and 0 <= entry.mean <= 1


def _off_scale(scale: tuple[str | None, ...], best: tuple[str | None, ...], alike: int) -> str:
    if alike < 2:
        return "no other task has the same scale and direction"
    if len(best) == len(_SHARES) != len(scale):
        return "the figure is not a share from 0 to 1"
    if scale[1] != best[1]:
        return f"{'lower' if scale[1] == 'minimize' else 'higher'} is better there"
    return "the figure is on another scale"


def _averaged(
    row: SuiteRow,
    covered: Sequence[Headline],
    own: Mapping[str, Mapping[_Contender, SummaryEntry]],
    cells: Mapping[str, list[CellRecord]],
) -> SuiteRow:
    found = {head: own[head.task].get((row.model, row.variant)) for head in covered}
    entries = {head: each for head, each in found.items() if each and each.mean is not None}
    if lacking := [head.task for head in covered if head not in entries]:
        return replace(row, note=f"no average, as it has no figure for {named(lacking)}")
    parts = [
        part_of(each, [cell for task in head.tasks for cell in cells[task]]) for head, each in entries.items()
    ]
    whole = weighted_estimate(parts, share=all(map(is_rate, entries.values())))
    figures = list(filter(None, map(_figure, entries.values())))
    counts = {name: sum(getattr(each, name) for each in figures) for name in ("scored", "total", "missing")}
    note = "no interval, as a task has no standard error" if whole.stderr is None else None
    return replace(row, average=SuiteFigure(**estimate_columns(whole), **counts), note=note)


def _after_stopping(
    row: SuiteRow, covered: Sequence[Headline], record: RunRecord, entries: Sequence[SummaryEntry]
) -> SuiteRow:
    keys = {(task, row.model, row.variant, head.evaluator) for head in covered for task in head.tasks}
    own = [each for each in entries if each.key in keys]
    if not any(each.not_needed for each in own):
        return row
    if decided := decided_average(record, own):
        counts = {name: sum(getattr(each, name) for each in own) for name in ("scored", "total")}
        return replace(row, average=SuiteFigure(**estimate_columns(decided), **counts), note=None)
    return replace(row, note=NO_INTERVAL) if row.average else row


def _coverage(heads: Sequence[Headline], reasons: Mapping[str, str]) -> Iterator[str]:
    if len(heads) < 2:
        return
    start = "No average over" if len(reasons) == len(heads) else "The average leaves out"
    for reason, tasks in grouped(reasons, reasons.__getitem__).items():
        yield f"{start} {named(tasks, None)}, as {reason}."


def named(names: Sequence[str], most: int | None = _MOST_NAMED) -> str:
    """As in "a, b and c"."""
    names = [name or "the unnamed task" for name in dict.fromkeys(names)]
    if most is not None and len(names) > most + 1:
        names[most:] = [f"{len(names) - most:,} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
