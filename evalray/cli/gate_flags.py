"""The flags of gates, which `run` and `gate` share."""

from typing import TYPE_CHECKING, Any

import click

from evalray.cli.flags import named_numbers, number, stacked

if TYPE_CHECKING:
    from evalray.jobs.schema.gates import GateSettings
    from evalray.results.gates import Gates

_NAMES = ("thresholds", "max_errors", "max_cost", "against", "margin", "no_new_failures")


def _margin(ctx: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> Any:
    if len(given) == 1 and "=" not in given[0]:
        return number(given[0])
    return named_numbers(ctx, flag, given)


gate_flags = stacked(
    click.option(
        "--threshold",
        "thresholds",
        metavar="EVALUATOR=MEAN",
        multiple=True,
        callback=named_numbers,
        help="Gate: the worst mean that passes. It repeats.",
    ),
    click.option(
        "--max-errors", type=click.FloatRange(0, 1), metavar="SHARE", help="Gate: the most errors in a cell."
    ),
    click.option(
        "--max-cost", type=click.FloatRange(min=0), metavar="AMOUNT", help="Gate: the most the run may cost."
    ),
    click.option("--against", metavar="RUN", help="The baseline of --margin and --no-new-failures."),
    click.option(
        "--margin",
        metavar="[EVALUATOR=]DROP",
        multiple=True,
        callback=_margin,
        help="Gate: the largest drop from --against that passes.",
    ),
    click.option(
        "--no-new-failures",
        is_flag=True,
        default=None,
        help="Gate: no case that passed in --against fails now.",
    ),
    click.option(
        "--report",
        "reports",
        metavar="FILE",
        multiple=True,
        help="Also write a report: .xml (JUnit), .md, .html or .json. It repeats.",
    ),
)


def take_gates(flags: dict[str, Any]) -> dict[str, Any]:
    """Removes the gates from a command's flags, and returns those that were given."""
    return {name: value for name in _NAMES if (value := flags.pop(name)) is not None}


def chosen_gates(job: "GateSettings | None", given: dict[str, Any]) -> "Gates":
    """A flag replaces the job's value, evaluator by evaluator where both name them."""
    from evalray.results.gates import Gates

    settings = job.model_dump() if job else {}
    for name, value in given.items():
        both_named = isinstance(value, dict) and isinstance(settings.get(name), dict)
        settings[name] = settings[name] | value if both_named else value
    return Gates(**settings)
