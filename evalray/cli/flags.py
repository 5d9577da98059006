"""Flags that several commands share. One that is left out is None, so its default lives in the core."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar, get_args

import click

from evalray.core.reducers import UNASKED
from evalray.core.run_options import OPTIONS, TYPES

F = TypeVar("F", bound=Callable[..., Any])

COUNT = click.IntRange(min=1)


def stacked(*flags: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several flags as one decorator, in the order of `--help`."""
    return lambda command: reduce(lambda inner, flag: flag(inner), reversed(flags), command)


def format_flag(*others: str) -> Callable[[F], F]:
    """`others` are the formats besides table."""
    choice = click.Choice(["table", *others])
    return click.option("--format", "format_", type=choice, default="table", help="Default: table.")


def named_numbers(_ctx: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> Any:
    """Reads a flag that repeats as NAME=NUMBER."""
    values = {}
    for pair in given:
        name, _, value = (part.strip() for part in pair.rpartition("="))
        if not name:
            form = (
                "NAME=AMOUNT, such as GPU=1"
                if flag.name == "resources"
                else "EVALUATOR=VALUE, such as exact=0.8"
            )
            raise click.BadParameter(f"{pair!r} is not {form}.")
        if name in values:
            raise click.BadParameter(f"{name!r} is given twice. Keep one.")
        values[name] = number(value)
    return values or None


def named_models(_ctx: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """Reads a flag that repeats as ROLE=MODEL."""
    models = {}
    for pair in given:
        role, _, model = (part.strip() for part in pair.partition("="))
        if not (model and re.fullmatch(r"[\w.-]+", role)):
            # Only its start is shown, since the options of a model may hold a key.
            shown = pair.partition("(")[0]
            raise click.BadParameter(f"{shown!r} is not ROLE=MODEL, such as grader=openai/NAME.")
        if role in models:
            raise click.BadParameter(f"{role!r} is given twice. Keep one.")
        models[role] = model
    return models


def named_settings(_ctx: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    """Reads a flag that repeats as KEY=VALUE, with values as in a model's brackets."""
    from evalray.core.names import parse_call

    for pair in given:
        if not re.fullmatch(r"\s*\w+\s*=\s*\S.*", pair, re.DOTALL):
            raise click.BadParameter(
                f"{pair!r} is not KEY=VALUE, such as max_tokens=8000 or temperature=null."
            )
    return parse_call(f"--generation({', '.join(given)})")[1]


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number. Write 80% as 0.8, and 2 GB as 2e9.") from None


def resource_flag(help: str) -> Callable[[F], F]:
    return click.option(
        "--resource", "resources", metavar="NAME=AMOUNT", multiple=True, callback=named_numbers, help=help
    )


def _if_any(_ctx: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...] | None:
    return given or None


def _option_flag(name: str) -> Callable[[Any], Any]:
    option, kind = OPTIONS[name], get_args(TYPES[name])[0]
    if name == "resources":
        return resource_flag(option.help)
    if name == "engine":
        return click.option("--inline", name, flag_value="inline", default=None, help=option.help)
    flag = f"--{option.flag or name.replace('_', '-')}"
    if name in ("case_ids", "log_to", "reduce", "tags"):
        return click.option(
            flag, name, multiple=True, callback=_if_any, metavar=option.metavar, help=option.help
        )
    if kind is bool:
        return click.option(flag, name, is_flag=True, default=None, help=option.help)
    if kind is not str:
        numbers: Any = click.IntRange if kind is int else click.FloatRange
        kind = numbers(option.gt if option.ge is None else option.ge, option.le, min_open=option.ge is None)
    return click.option(flag, name, type=kind, metavar=option.metavar, help=option.help)


_FLAGGED = [name for name in OPTIONS if name != "max_workers"]
_SCORING = [name for name in _FLAGGED if not OPTIONS[name].task_only and name != "trace"]
run_flags = stacked(*map(_option_flag, _FLAGGED), format_flag("json"))
log_to_flag = _option_flag("log_to")
score_flags = stacked(*map(_option_flag, _SCORING), format_flag("json"))

role_flag = click.option(
    "--model-role",
    "model_roles",
    metavar="ROLE=MODEL",
    multiple=True,
    callback=named_models,
    help="A model for a role, such as grader=openai/NAME.",
)

catalogue_flags = stacked(
    click.option(
        "--include-path", metavar="FOLDER", multiple=True, help="More definitions of lm-eval/ tasks."
    ),
    click.option(
        "--num-fewshot", type=click.IntRange(min=0), metavar="N", help="Examples for lm-eval/ tasks."
    ),
    click.option(
        "--apply-chat-template", is_flag=True, default=None, help="Put lm-eval/ prompts in the chat template."
    ),
    click.option("--system-instruction", metavar="TEXT", help="Put before each lm-eval/ prompt."),
    click.option(
        "--gen-kwargs", metavar="KEY=VALUE,…", multiple=True, help="Generation settings for lm-eval/ tasks."
    ),
)
"""The fields of `CatalogueArguments`."""


def _reducers(_ctx: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    return given or (UNASKED,)


def _one_reducer(_ctx: click.Context, _flag: click.Parameter, given: tuple[str, ...]) -> str:
    if len(set(given)) > 1:
        raise click.BadParameter("a verdict rests on one reducer. Give one; evalray report takes several.")
    return given[0] if given else UNASKED


def _reduce_flag(callback: Callable[..., Any], more: str = "") -> Callable[[Any], Any]:
    how = "Reduce each case's epochs by mean, any, all, majority, vote, pass@K or pass^K."
    help = f"{how} Default: the task's own, or mean.{more}"
    return click.option("--reduce", metavar="HOW", multiple=True, callback=callback, help=help)


_cluster_flag = click.option(
    "--cluster-by", metavar="FIELD", help="Treat cases that share this metadata field as dependent."
)
headline_flag = click.option(
    "--headline",
    "headlines",
    metavar="[TASK=]EVALUATOR",
    multiple=True,
    help="The evaluator that stands for a task in the suite. Repeatable.",
)
full_flag = click.option("--full", is_flag=True, help="Show every cell and evaluator, as well as the suite.")
view_flags = stacked(_reduce_flag(_one_reducer), _cluster_flag)
"""Fields of a `View`."""
report_view_flags = stacked(_reduce_flag(_reducers, " Repeatable."), _cluster_flag, headline_flag, full_flag)
"""Arguments of `View.of`."""
