"""`evalray compare`"""

import sys
from typing import Any

import click

from evalray.cli.exits import say
from evalray.cli.flags import format_flag, full_flag, headline_flag, view_flags
from evalray.core.errors import UsageError


@click.command()
@click.argument("first", metavar="RUN")
@click.argument("second", metavar="[RUN]", required=False)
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
    first: str, second: str | None, baseline: str | None, format_: str, full: bool, **options: Any
) -> None:
    """Say which model, variant or run is better, case by case.

    With one run, its cells are compared with each other. With two, the first is the baseline.
    """
    from evalray.api.run import Run
    from evalray.reports.comparison_words import warnings
    from evalray.reports.files.comparison_markdown import render_comparisons
    from evalray.reports.files.json_format import dumps
    from evalray.reports.terminal.comparison import print_comparisons

    candidate, other = (Run(first), None) if second is None else (Run(second), Run(first))
    options["headline"] = options.pop("headlines")
    found = candidate.compare(other, baseline_name=baseline, **options)
    if format_ == "table":
        print_comparisons(found, sys.stdout, full=full)
    else:
        sys.stdout.write(
            dumps(found.to_dict()) if format_ == "json" else render_comparisons(found, full=full)
        )
        for warning in warnings(found):
            say(warning)
    if not any(each.pairs for each in found.comparisons):
        raise UsageError(
            "No case could be paired. Both sides need scores for the same cases, under the same ids."
        )
