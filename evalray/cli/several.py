"""What the commands that take several runs say about them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from evalray.cli.exits import FAILED, say
from evalray.results.several import Runs, open_runs, unlike_warnings
from evalray.results.suite import named


@contextmanager
def opened(locations: Sequence[str]) -> Iterator[Runs]:
    """A run that cannot be read hides no other, but the exit code says that the answer lacks it."""
    runs = open_runs(locations)
    say_ignored(runs.ignored)
    yield runs
    for cause in runs.unreadable:
        say(f"Left out: {cause}")
    if runs.unreadable:
        raise click.exceptions.Exit(FAILED)


def say_ignored(locations: Sequence[str]) -> None:
    if locations:
        say(f"Not a run, and ignored: {named(locations)}.")


def say_caveats(runs: Runs, what: str) -> None:
    """`what` is the output that may be partial, such as "its figures"."""
    for name, tables in runs.tables.items():
        if tables.record.status != "finished":
            say(f"{name if runs.is_list else 'This run'} is unfinished, so {what} are partial.")
        for file in tables.damaged:
            say(f"Damaged, and left out: {f'{name}: ' * runs.is_list}{file}")
    for warning in unlike_warnings({name: tables.record for name, tables in runs.tables.items()}):
        say(f"Warning: {warning}")
