"""From a stored run to each tracker's lines. Nothing is sent until the results are stored."""

from collections.abc import Callable, Iterable

from evalray.core.errors import EvalrayError
from evalray.core.plan import cell_label
from evalray.core.secrets import redact
from evalray.core.values import digest
from evalray.reports.stopping import summary
from evalray.reports.text import one_line
from evalray.reports.trackers.lines import PARTS, Chart, Line, chart_key
from evalray.reports.trackers.tracker import Tracker, TrackerError
from evalray.results.curves import Curve, Point, figures
from evalray.results.history import StoredRun, own_name, read_run
from evalray.store.folder import Folder

_LONGEST_CAUSE = 600
_LARGEST_STEP = 2**63 - 1

Note = Callable[[str], None]


def checked_trackers(specs: Iterable[str]) -> list[Tracker]:
    """Refuses what can be known to fail, before any work is paid for."""
    trackers = list(map(Tracker.of, dict.fromkeys(specs)))
    for tracker in trackers:
        tracker.check_installed()
    return trackers


def _log_run(location: str, trackers: list[Tracker], note: Note) -> list[str]:
    """Tries every tracker, and returns a message for each that failed."""
    if not trackers:
        return []
    folder = Folder(location)
    run, failures = read_run(own_name(folder), folder), []
    for tracker in trackers:
        try:
            if run.problem:
                raise TrackerError(run.problem)
            lines, notes = lines_of(run, tracker)
            notes += tracker.send(lines, location) if lines else [f"There is no figure for {tracker.kind}."]
        except (EvalrayError, OSError) as error:
            cause = one_line(redact(str(error)), _LONGEST_CAUSE).rstrip(".")
            failures.append(
                f"{tracker.kind} did not get the figures: {cause}. The results are stored. "
                f"To send them, give the same --log-to to: evalray report {folder.uri}"
            )
            continue
        for each in notes:
            note(one_line(redact(each)))
    return failures


def log_or_warn(location: str, trackers: list[Tracker], note: Note) -> None:
    for failure in _log_run(location, trackers, note):
        note(f"Warning: {failure}")


def log_or_raise(locations: Iterable[str], trackers: list[Tracker], note: Note) -> None:
    if failures := [each for location in locations for each in _log_run(location, trackers, note)]:
        raise TrackerError("\n".join(failures))


def lines_of(run: StoredRun, tracker: Tracker) -> tuple[list[Line], list[str]]:
    """Also says which models are left out, and why."""
    assert run.record is not None
    name = tracker.name or f"{run.name}-{digest(run.record.created_at.isoformat())[:6]}"
    tags = {**run.record.tags, "evalray.run": run.folder.uri, "evalray.git_commit": run.record.git_commit}
    if account := run.stopping:
        tags["evalray.stopping"] = summary(account, run.status == "finished")
    # A figure that is sent cannot be taken back, so a model waits until all its rows are in.
    waiting = {(entry.model, entry.variant) for entry in run.summary if entry.pending}
    charts: dict[str, dict[Curve, Chart]] = {}
    owners: dict[tuple[str, float], str] = {}
    left_out = {}
    for curve, point in figures(run):
        line = cell_label(name, point.model if point.step is None else curve.series, curve.variant)
        step = point.step or 0
        if (point.model, curve.variant) in waiting:
            left_out[point.model] = "some of its cases are pending"
        elif not tracker.takes_fractions and (step % 1 or not 0 <= step <= _LARGEST_STEP):
            left_out[point.model] = f"its step, {step}, is not a whole number from 0 up"
        elif (owner := owners.setdefault((line, step), point.model)) != point.model:
            left_out[point.model] = f"{owner} has the same step. Give each a tag `series` of its own"
        else:
            own = charts.setdefault(line, {})
            own.setdefault(curve, _chart(curve)).points.append((step, _parts(point)))
    stated = {key: redact(value) for key, value in tags.items() if value}
    lines = [Line(line, list(own.values()), stated) for line, own in charts.items()]
    return lines, [
        f"{model or name} is not sent to {tracker.kind}: {why}." for model, why in left_out.items()
    ]


def _chart(curve: Curve) -> Chart:
    names = [curve.task, curve.evaluator, *[curve.reduce] * (curve.reduce != "mean")]
    return Chart(chart_key(*names), digest(curve.basis, *names)[:8])


def _parts(point: Point) -> dict[str, float]:
    return {part: float(value) for part in PARTS if (value := getattr(point, part)) is not None}
