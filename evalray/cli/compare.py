"""`evalray compare`"""

import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from evalray.cli.exits import say
from evalray.cli.flags import format_flag, full_flag, headline_flag, view_flags
from evalray.core.errors import EvalrayError, UsageError, about

if TYPE_CHECKING:
    from evalray.results.comparison import Comparisons


@click.command()
@click.argument("first", metavar="RUN")
@click.argument("second", metavar="[RUN]", required=False)
@click.argument("more", metavar="[RUN]...", nargs=-1)
@click.option(
    "--baseline", metavar="NAME", help="A model, as given to --model, or a variant. Default: the first."
)
@click.option("--evaluator", "evaluators", metavar="NAME", multiple=True, help="Only this one. Repeatable.")
@view_flags
@headline_flag
@full_flag
@click.option(
    "--flips",
    type=click.IntRange(min=0),
    default=5,
    metavar="N",
    help="List this many losses, and as many wins. Default: 5.",
)
@format_flag("json", "markdown")
def compare(
    first: str,
    second: str | None,
    more: tuple[str, ...],
    baseline: str | None,
    format_: str,
    full: bool,
    **options: Any,
) -> None:
    """Say which model, variant or run is better, case by case.

    With one run, its cells are compared with each other. With several or a glob, the first is the baseline
    of each other one.
    """
    from evalray.api.run import Run
    from evalray.datasets.locations import public
    from evalray.results.compare import judged_together

    (first, *others), is_list = _locations([first] if second is None else [first, second, *more])
    options |= {"headline": options.pop("headlines"), "baseline_name": baseline}
    base, results, refusals = Run(first), [], []
    for location in others:
        try:
            with about(public(location)) if is_list else nullcontext():
                results.append(Run(location).compare(base, **options))
        except EvalrayError as error:
            if not is_list:
                raise
            refusals.append(str(error))
    results = judged_together(results) if others else [base.compare(**options)]
    _write(results, format_, full, is_list)
    refusals += [
        f"{f'{found.candidate_run}: ' * is_list}No case could be paired. "
        "Both sides need scores for the same cases, under the same ids."
        for found in results
        if not any(each.pairs for each in found.comparisons)
    ]
    if refusals:
        raise UsageError("\n".join(refusals))


def _locations(paths: list[str]) -> tuple[list[str], bool]:
    """The baseline first, and whether the output is a list of comparisons."""
    from evalray.cli.several import say_ignored
    from evalray.results.several import is_one_run, named_runs

    if len(paths) <= 2 and all(map(is_one_run, paths)):
        return paths, False  # The two may be the same run.
    folders, ignored = named_runs(paths)
    say_ignored(ignored)
    if len(paths) > 1 and len(folders) == 1:
        raise UsageError("Only one of these is a run, so it has no other to be compared with.")
    return [folder.location for folder in folders.values()], True


def _write(results: list["Comparisons"], format_: str, full: bool, is_list: bool) -> None:
    from evalray.reports.comparison_words import warnings
    from evalray.reports.files.comparison_markdown import render_comparisons
    from evalray.reports.files.json_format import dumps
    from evalray.reports.terminal.comparison import print_comparisons

    if format_ == "table":
        for place, found in enumerate(results):
            sys.stdout.write("\n" * bool(place))
            print_comparisons(found, sys.stdout, full=full)
        return
    if format_ == "json":
        documents = [found.to_dict() for found in results]
        sys.stdout.write(dumps({"runs": documents} if is_list else documents[0]))
    else:
        sys.stdout.write("\n".join(render_comparisons(found, full=full) for found in results))
    for warning in dict.fromkeys(each for found in results for each in warnings(found)):
        say(warning)
