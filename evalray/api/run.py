"""A stored run, as Python sees it."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self, Unpack

import pyarrow as pa

from evalray.core.errors import UsageError, check_count
from evalray.core.options import RunOptions, given_options, make_policy
from evalray.core.plan import check_evaluator_names
from evalray.core.reducers import UNASKED
from evalray.core.run_options import OPTIONS
from evalray.core.values import decode, from_json, one_or_many
from evalray.core.warning import RunWarning
from evalray.reports import notebook
from evalray.reports.formats import render
from evalray.reports.report import build_report
from evalray.reports.terminal.progress import display
from evalray.reports.terminal.table import print_table
from evalray.reports.trackers.sending import checked_trackers, log_or_raise, log_or_warn
from evalray.results.breakdown import break_down
from evalray.results.statistics import further_statistics, statistics, stored_summary, whole_summary
from evalray.results.stopping.account import Account, account_of
from evalray.results.suite import Suite, build_suite
from evalray.results.task_groups import group_entries
from evalray.results.view import View
from evalray.results.warnings import find_warnings
from evalray.store.folder import Folder
from evalray.store.record import read_record
from evalray.store.summary import SUMMARY, entries_table, summarize
from evalray.store.tables import Tables

if TYPE_CHECKING:
    from evalray.results.agreement import Agreement
    from evalray.results.comparison import Comparisons
    from evalray.results.gates import GateReport
    from evalray.results.preferences import Preferences


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """One outcome, with its values as Python had them."""

    task: str
    model: str
    variant: str
    case_id: str
    epoch: int
    outcome_id: str
    position: int
    """The case's place in the dataset."""
    status: str
    input: Any
    expected: Any
    output: Any
    metadata: dict[str, Any] | None
    output_metadata: dict[str, Any] | None
    trajectory: Any
    interactions: Any
    environment_state: Any
    reasoning: str | None
    error_type: str | None
    error: str | None
    traceback: str | None
    attempts: int
    finish_reason: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    duration: float | None
    printed: str | None = None
    """What the task printed and logged."""


_TYPED = ("input", "expected", "output")
_JSON = ("metadata", "output_metadata", "trajectory", "interactions", "environment_state")
_RESULT_COLUMNS = [*Result.__dataclass_fields__, *(f"{name}_type" for name in _TYPED)]
_GROUPS = pa.schema(
    [
        *((name, pa.string()) for name in ("task", "model", "variant", "evaluator", "group")),
        *((name, pa.float64()) for name in ("mean", "stderr", "ci_low", "ci_high")),
        *((name, pa.int64()) for name in ("cases", "scored_cases")),
    ]
)
_TASK_GROUPS = pa.schema(
    [*SUMMARY, ("tasks", pa.int64()), ("weighting", pa.string()), ("parent", pa.string())]
)


def _result(row: dict[str, Any]) -> Result:
    for name in _TYPED:
        row[name] = decode(row[name], row.pop(f"{name}_type"))
    for name in _JSON:
        row[name] = from_json(row[name])
    return Result(**row)


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What one call of `Run.score` did. The projections are for every row, not only a sample."""

    run: "Run"
    scored: int
    remaining: int
    tokens: int
    cost: float | None
    projected_tokens: int
    projected_cost: float | None


class Run:
    """A run folder. Every call reads it afresh, so a run that is still going can be followed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._folder = Folder(path)
        # A folder's `uri` leaves out any credentials, which the engine needs.
        self._location = self._folder.uri if "://" not in os.fspath(path) else os.fspath(path)
        read_record(self._folder)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Opens a local folder or a URI. Raises an EvalrayError if it holds no readable run."""
        return cls(path)

    def __repr__(self) -> str:
        return f"Run.open({self.path!r})"

    @property
    def path(self) -> str:
        return self._folder.uri

    @property
    def run(self) -> Self:
        """Itself: the result of every front door has a `run`."""
        return self

    @property
    def status(self) -> str:
        """`finished`, `unfinished` (stopped with work left) or `running` (still going, or killed)."""
        return read_record(self._folder).status

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def stopping(self) -> Account | None:
        """What `until` decided and saved, with the winner in `best`. None in a run without it."""
        tables = Tables(self._folder)
        if tables.stored.stopping is None:
            return None
        return account_of(tables.record, stored_summary(tables) or summarize(tables))

    def summary(
        self, *, reduce: str | list[str] = UNASKED, by: str | None = None, cluster_by: str | None = None
    ) -> pa.Table:
        """A row for each cell, evaluator and reducer. With `by`, a row for each `group` of their cases."""
        tables, view = Tables(self._folder), View.of(reduce, by=by, cluster_by=cluster_by)
        if by is None:
            return entries_table(whole_summary(tables, view))
        if view.further:
            raise UsageError("A break-down is under one reducer. Give one, or leave out by.")
        groups, _ = break_down(tables, view, statistics(tables, view))
        return pa.Table.from_pylist([asdict(group) for group in groups], _GROUPS)

    def suite(
        self,
        *,
        reduce: str | list[str] = UNASKED,
        headline: str | list[str] | None = None,
        cluster_by: str | None = None,
    ) -> Suite:
        """Each model's headline figure on each task, and its average over them."""
        tables, view = Tables(self._folder), View.of(reduce, cluster_by=cluster_by)
        entries = statistics(tables, view)
        return build_suite(
            tables.record, entries, one_or_many(headline), further_statistics(tables, view, entries)
        )

    def task_groups(self, *, reduce: str = UNASKED, cluster_by: str | None = None) -> pa.Table:
        """As `summary`, with a row for each group of tasks, model, variant and evaluator."""
        tables = Tables(self._folder)
        entries = group_entries(tables.record, statistics(tables, View(reduce=reduce, cluster_by=cluster_by)))
        return pa.Table.from_pylist([asdict(entry) for entry in entries], _TASK_GROUPS)

    def warnings(self) -> list[RunWarning]:
        """The signs that its figures may mislead, as every report shows them."""
        tables = Tables(self._folder)
        return find_warnings(tables, statistics(tables))

    def report(
        self,
        format: str = "table",
        *,
        reduce: str | list[str] = UNASKED,
        headline: str | list[str] | None = None,
        full: bool = False,
        by: str | None = None,
        cluster_by: str | None = None,
        metrics: str | list[str] | None = None,
        seed: int = 0,
        baseline: str | None = None,
        gates: "GateReport | None" = None,
    ) -> str:
        """What `evalray report` writes as table, json, markdown, html, junit or csv, with `check`'s gates."""
        if baseline is not None and format != "html":
            raise UsageError("baseline applies to the html format. For figures, use compare().")
        view = View.of(
            reduce,
            headlines=tuple(one_or_many(headline)),
            full=full,
            by=by,
            cluster_by=cluster_by,
            metrics=tuple(one_or_many(metrics)),
            seed=seed,
        )
        return render(Tables(self._folder), format, view, gates, baseline)

    def compare(
        self,
        baseline: "Run | str | None" = None,
        *,
        baseline_name: str | None = None,
        evaluators: str | list[str] | None = None,
        reduce: str = UNASKED,
        cluster_by: str | None = None,
        flips: int = 20,
        headline: str | list[str] | None = None,
    ) -> "Comparisons":
        """Compares case by case with another run, or with one of this run's models or variants by name.

        `baseline_name` chooses among the models or variants of another run.
        """
        from evalray.results.compare import compare

        other = getattr(baseline, "run", None)
        if other is None and baseline is not None:
            if not isinstance(baseline, str) or baseline_name is not None:
                raise UsageError(
                    "baseline must be a Run, as from Run.open(path), or else one model's or variant's name."
                )
            baseline_name = baseline
        return compare(
            Tables(self._folder),
            other and Tables(other._folder),
            baseline_name=baseline_name,
            evaluators=one_or_many(evaluators),
            view=View(reduce=reduce, cluster_by=cluster_by, headlines=tuple(one_or_many(headline))),
            flips=flips,
        )

    def check(
        self,
        *,
        thresholds: Mapping[str, float] | None = None,
        max_errors: float | None = None,
        max_cost: float | None = None,
        against: "Run | str | os.PathLike[str] | None" = None,
        margin: float | Mapping[str, float] | None = None,
        no_new_failures: bool = False,
        reduce: str = UNASKED,
        cluster_by: str | None = None,
    ) -> "GateReport":
        """Checks gates as `evalray gate` does. A failed one raises nothing: see `passed` in the result."""
        from evalray.results.gates import Gates, check

        gates = Gates(
            thresholds={} if thresholds is None else thresholds,
            max_errors=max_errors,
            max_cost=max_cost,
            against=against._location if isinstance(against, Run) else against,
            margin=margin,
            no_new_failures=no_new_failures,
        )
        return check(Tables(self._folder), gates, View(reduce=reduce, cluster_by=cluster_by))

    def preferences(self, *, cluster_by: str | None = None, seed: int = 0) -> "list[Preferences]":
        """The win rates and ratings that its pairwise judges gave. `seed` is that of the resampling."""
        from evalray.results.preferences import read_preferences

        tables, view = Tables(self._folder), View(cluster_by=cluster_by, seed=seed)
        view.check(tables)
        return read_preferences(tables, view)

    def outcomes(self) -> pa.Table:
        return Tables(self._folder).read("outcomes")

    def scores(self) -> pa.Table:
        return Tables(self._folder).read("scores")

    def spans(self) -> pa.Table:
        return Tables(self._folder).read("spans")

    def results(self) -> Iterator[Result]:
        """Every outcome, a batch in memory at a time and in no set order."""
        yield from map(_result, Tables(self._folder).rows("outcomes", _RESULT_COLUMNS))

    def query(self, sql: str) -> pa.Table:
        """The rows of a DuckDB query over `outcomes`, `scores`, `spans` and their join, `results`."""
        from evalray.results.query import query

        with query(Tables(self._folder), sql) as rows:
            return rows.read_all()

    def agreement(
        self,
        evaluator: str,
        labels: Any,
        *,
        id: str | None = None,
        label: str = "label",
        encoding: str | None = None,
    ) -> "Agreement":
        """Checks an evaluator against labels: any dataset with an id and a label, or a dict by id."""
        from evalray.results.agreement import agreement

        return agreement(Tables(self._folder), evaluator, labels, id=id, label=label, encoding=encoding)

    def log_to(self, trackers: str | list[str]) -> list[str]:
        """Sends the figures to trackers, named as for `--log-to`, and returns what became of them.

        Raises an EvalrayError if any tracker failed, once all have been tried.
        """
        notes: list[str] = []
        log_or_raise([self._location], checked_trackers(one_or_many(trackers)), notes.append)
        return notes

    def display(self) -> None:
        """Prints the table of `evalray report`. A notebook shows it as HTML."""
        report = build_report(Tables(self._folder))
        if notebook.in_notebook():
            notebook.Output(self.report(), notebook.report_html(report))
        else:
            print_table(report, sys.stdout)

    def _repr_html_(self) -> str:
        return notebook.report_html(build_report(Tables(self._folder)))

    def score(  # type: ignore[misc]  # Its `seed` takes the place of the run's.
        self,
        evaluators: Any = (),
        *,
        tasks: str | Sequence[str] | None = None,
        remove: str | Sequence[str] | None = None,
        remove_models: str | Sequence[str] | None = None,
        model_roles: Mapping[str, Any] | None = None,
        sample: int | None = None,
        seed: int = 0,
        **options: Unpack[RunOptions],
    ) -> Scoring:
        """Scores the stored outcomes that lack a current score, with no call to the task.

        `tasks` limits it to some tasks or groups, by name or glob. `remove` takes away evaluators that
        were added in this way, and `remove_models` takes models out of the run. The `grader` in
        `model_roles` is the model of each judge that names none.

        `sample` scores only that many, drawn by `seed`. `rerun` redoes current scores too. Here
        `timeout` and `retries` apply to the evaluators.
        """
        from evalray.api.preferences import rescore_with_judges
        from evalray.engine.scoring import Revision
        from evalray.tasks.roles import graded_evaluator, only_grader

        given = given_options(options)
        policy = make_policy(given)
        for name in given:
            if OPTIONS[name].task_only:
                raise UsageError(f"{name} has no meaning when a stored run is scored. Leave it out.")
        if sample is not None:
            check_count("sample", sample)
        grader = only_grader(model_roles)
        chosen = tuple(graded_evaluator(each, grader) for each in one_or_many(evaluators))
        if not (chosen or remove or remove_models):
            raise UsageError("There is nothing to score with. Give at least one evaluator.")
        check_evaluator_names(chosen)
        if limits := {name: given[name] for name in ("timeout", "retries") if name in given}:
            chosen = tuple(evaluator.with_options(**limits) for evaluator in chosen)
        trackers = checked_trackers(policy.log_to)
        with display() as observer:
            asked = Revision(*map(one_or_many, (tasks, remove, remove_models)))
            done = rescore_with_judges(self._location, chosen, policy, observer, sample, seed, asked)
        log_or_warn(self._location, trackers, observer.note)
        return Scoring(run=self, **{name: value for name, value in vars(done).items() if name != "path"})
