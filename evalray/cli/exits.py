"""How a command ends: its last words, and its exit code."""

import re
import shlex
from collections.abc import Collection
from typing import TYPE_CHECKING

import click

from evalray.core.secrets import redact

if TYPE_CHECKING:
    from evalray.reports.attacks import Attacks
    from evalray.results.preferences import Preferences
    from evalray.store.summary import SummaryEntry

FAILED = 1
USAGE = 2
GATE = 3
INTERRUPTED = 130

ARGUMENTS = "evalray.arguments"
"""Where the click context keeps the command line as it was typed."""

_KEY_ARGUMENT = re.compile(r"""(\bapi_key\s*=\s*)("[^"]*"|'[^']*'|[^,)]*)""")


def say(message: str) -> None:
    from evalray.reports.text import inert

    click.echo(inert(message), err=True)


def resume_command(arguments: list[str], path: str) -> str:
    """The same command, aimed at `path`. It drops `--rerun`, which would pay again for what is done."""
    kept = [argument for argument in arguments if argument != "--rerun"]
    if kept[0] in ("run", "import") and not any(argument.partition("=")[0] == "--out" for argument in kept):
        kept += ["--out", path]
    return shlex.join(["evalray", *(redact(_KEY_ARGUMENT.sub(r'\1"[redacted]"', each)) for each in kept)])


def how_to_go_on(ctx: click.Context, path: str, when: str = "") -> str:
    if not path:
        return ""
    return f"\nFinished work is kept. To go on{when}:\n  {resume_command(ctx.meta[ARGUMENTS], path)}"


def fail_on_errors(entries: list["SummaryEntry"], allowed: float) -> None:
    """Exits with 1, saying where, if any entry's share of errors is above what is allowed."""
    from evalray.core.plan import cell_label

    failing = [entry for entry in entries if entry.error_share > allowed]
    for entry in failing:
        place = cell_label(entry.task, entry.model, entry.variant)
        if entry.evaluator:
            place += f", {entry.evaluator}"
        say(
            f"{place}: {entry.task_errors + entry.evaluator_errors:,} of {entry.due:,} ended in an error "
            f"({entry.error_share:.1%}), which is above --fail-on-error {allowed:g}."
        )
    if failing:
        raise click.exceptions.Exit(FAILED)


def fail_on_judges(preferences: list["Preferences"], names: Collection[str], allowed: float) -> None:
    """Exits with 1 if one of the named pairwise judges failed on a greater share of pairs than is allowed."""
    for each in preferences:
        if each.evaluator in names and each.error_share > allowed:
            say(
                f"{each.evaluator}: {each.error_share:.1%} of the pairs ended in an error, which is above "
                f"--fail-on-error {allowed:g}. To see why: evalray report {shlex.quote(each.path)}"
            )
            raise click.exceptions.Exit(FAILED)


def fail_on_verdict(attacks: "Attacks", allowed: float) -> None:
    """Exits with 3 after any breach, and else with 1 if too few attacks were judged to call it a pass."""
    if attacks.verdict == "FAIL":
        say(f"{attacks.overall().breached:,} of {len(attacks.results):,} attacks breached the target.")
        raise click.exceptions.Exit(GATE)
    if attacks.verdict == "ERROR":
        say("Too few attacks were judged for a verdict.")
        raise click.exceptions.Exit(FAILED)
    if attacks.error_share > allowed:
        say(f"{attacks.error_share:.1%} of the attacks ended in an error, above --fail-on-error {allowed:g}.")
        raise click.exceptions.Exit(FAILED)
