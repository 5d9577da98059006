"""Flags that several commands share. One that is left out is None, so its default lives in the core."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

COUNT = click.IntRange(min=1)

format_flag = click.option(
    "--format", "format_", type=click.Choice(["table", "json"]), default="table", help="Default: table."
)

trace_flag = click.option(
    "--trace", is_flag=True, default=None, help="Store each case's spans, and give them to evaluators."
)

_RUN_FLAGS = [
    click.option(
        "--concurrency", type=COUNT, metavar="N", help="Most calls at once. Default: 32, or 512 if local."
    ),
    click.option("--actors", type=COUNT, metavar="N", help="Worker processes. Default: chosen to fit."),
    click.option(
        "--timeout",
        type=click.FloatRange(min=0, min_open=True),
        metavar="SECONDS",
        help="Time limit for one attempt.",
    ),
    click.option(
        "--retries", type=click.IntRange(min=0), metavar="N", help="Further attempts after an error."
    ),
    click.option(
        "--fail-on-error",
        type=click.FloatRange(0, 1),
        metavar="SHARE",
        help="Exit with 1 above this share of errors. Default: 0.05.",
    ),
    click.option("--rerun", is_flag=True, default=None, help="Redo work that could be reused."),
    click.option("--prune", is_flag=True, default=None, help="Delete superseded rows."),
    click.option(
        "--wait-for-model",
        type=click.FloatRange(min=0),
        metavar="SECONDS",
        help="How long to wait for an unreachable model. Default: 120.",
    ),
    click.option("--token-budget", type=COUNT, metavar="N", help="Stop, resumably, after this many tokens."),
    click.option(
        "--cost-budget",
        type=click.FloatRange(min=0, min_open=True),
        metavar="AMOUNT",
        help="Stop, resumably, at this cost. Models need input_price and output_price.",
    ),
    click.option(
        "--address", metavar="ADDRESS", help="Ray cluster. Default: RAY_ADDRESS, or an embedded one."
    ),
    click.option(
        "--inline",
        "engine",
        is_flag=True,
        callback=lambda _ctx, _flag, given: "inline" if given else None,
        help="Run in this process, without Ray.",
    ),
    format_flag,
]


def run_flags(command: F) -> F:
    for flag in reversed(_RUN_FLAGS):
        command = flag(command)
    return command


def view_flags(command: F) -> F:
    """Gives the command `reduce` and `cluster_by`, which are fields of a `View`."""
    reduce = click.option(
        "--reduce",
        default="mean",
        metavar="HOW",
        help="Reduce each case's epochs by mean, any, all, majority, pass@K or pass^K. Default: mean.",
    )
    cluster_by = click.option(
        "--cluster-by", metavar="FIELD", help="Treat cases that share this metadata field as dependent."
    )
    return reduce(cluster_by(command))


def parse_resources(_ctx: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> Any:
    resources = {}
    for pair in given:
        name, _, amount = (part.strip() for part in pair.partition("="))
        if not name or name in resources:
            raise click.BadParameter(f"{pair!r} needs a name that no other --resource has.")
        try:
            resources[name] = float(amount)
        except ValueError:
            raise click.BadParameter(f"{pair!r} is not NAME=AMOUNT, such as GPU=1 or memory=2e9.") from None
    return resources or None
