"""`evalray score`"""

import sys
from typing import Any

import click

from evalray.cli.exits import fail_on_errors, fail_on_judges, say
from evalray.cli.flags import COUNT, role_flag, score_flags


@click.command()
@click.argument("path", metavar="RUN")
@click.option("--evaluator", "evaluators", metavar="NAME", multiple=True, help="Repeat it for several.")
@click.option(
    "--task", "tasks", metavar="NAME", multiple=True, help="Only this task, group or glob. It repeats."
)
@click.option("--remove", metavar="NAME", multiple=True, help="Take away an added evaluator. It repeats.")
@click.option(
    "--remove-model",
    "remove_models",
    metavar="NAME",
    multiple=True,
    help="Take a model out of the run. It repeats.",
)
@role_flag
@click.option("--sample", type=COUNT, metavar="N", help="Score N outcomes, and project the full cost.")
@click.option("--seed", type=int, default=0, metavar="N", help="Draws the sample. Default: 0.")
@score_flags
def score(
    path: str, evaluators: tuple[str, ...], sample: int | None, seed: int, format_: str, **options: Any
) -> None:
    """Score a stored run again, with no call to its task.

    Scores that are still current are kept, unless you give --rerun.
    """
    from evalray.api.run import Run
    from evalray.cli.output import read_report, working
    from evalray.core.plan import Policy
    from evalray.engine.scoring import chosen_tasks
    from evalray.reports.formats import write_report
    from evalray.reports.text import spending
    from evalray.results.view import View
    from evalray.store.folder import Folder
    from evalray.store.record import read_record
    from evalray.tasks.roles import graded_evaluator, only_grader

    removed = [*options["remove"], *options["remove_models"]]
    if not (evaluators or removed):
        raise click.UsageError("Give --evaluator to add an evaluator, or --remove to take one away.")
    with working(format_, path):
        stored = Run.open(path)
        tasks = chosen_tasks(read_record(Folder(path)), options["tasks"])
        grader = only_grader(options.pop("model_roles"))
        chosen = [graded_evaluator(spec, grader) for spec in evaluators]
        scoring = stored.score(chosen, sample=sample, seed=seed, **options)
    report = read_report(path, View(full=True))
    figures = {name: value for name, value in vars(scoring).items() if name != "run"}
    write_report(report, format_, sys.stdout, scoring=figures)
    if removed:
        say(f"Removed {', '.join(removed)}.")
    if not evaluators:
        return
    say(f"Scored {scoring.scored:,}, using {spending(scoring.tokens, scoring.cost)}.")
    if sample is not None and scoring.remaining:
        projection = spending(scoring.projected_tokens, scoring.projected_cost)
        say(
            f"{scoring.remaining:,} remain: leave out --sample to score them. Projected in all: {projection}."
        )
    allowed = Policy.fail_on_error if options["fail_on_error"] is None else options["fail_on_error"]
    sources = {evaluator.get_name() for evaluator in chosen}
    cells = read_record(Folder(path)).cells
    names = {e.name for cell in cells for e in cell.reported().evaluators if (e.source or e.name) in sources}
    fail_on_errors(
        [entry for entry in report.summary if entry.evaluator in names and entry.task in tasks],
        allowed,
    )
    fail_on_judges(report.preferences, sources, allowed)
