"""The `evalray` command. Its modules import the rest of the package late, so that `--help` is instant."""

import atexit
import os
import sys
from contextlib import suppress
from functools import partial
from typing import Any

import click

from evalray.cli.agreement import agreement
from evalray.cli.batches import batches
from evalray.cli.compare import compare
from evalray.cli.exits import ARGUMENTS, FAILED, INTERRUPTED, USAGE, how_to_go_on, say
from evalray.cli.gate import gate
from evalray.cli.init import init
from evalray.cli.k8s import k8s
from evalray.cli.logs import export, import_
from evalray.cli.query import query
from evalray.cli.report import report
from evalray.cli.run import run
from evalray.cli.runs import runs
from evalray.cli.score import score
from evalray.cli.show import show
from evalray.cli.submit import submit
from evalray.cli.tasks import tasks
from evalray.cli.view import view
from evalray.cli.workflows import workflows
from evalray.core import heap
from evalray.core.errors import EvalrayError, RunUnfinished, UsageError, stopped_message, way_on
from evalray.store.database import interrupts_restored


class _Commands(click.Group):
    """Turns the errors that are meant for users into a message and an exit code."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        wording = way_on.set(partial(how_to_go_on, ctx, when=", once that is dealt with"))
        try:
            with interrupts_restored():
                return super().invoke(ctx)
        except KeyboardInterrupt as interrupt:
            say("Interrupted." + how_to_go_on(ctx, getattr(interrupt, "path", "")))
            ctx.exit(INTERRUPTED)
        except RunUnfinished as error:
            say(stopped_message(str(error), error.path))
            ctx.exit(FAILED)
        except EvalrayError as error:
            say(f"Error: {error}")
            ctx.exit(USAGE if isinstance(error, UsageError) else FAILED)
        finally:
            way_on.reset(wording)


@click.group(
    cls=_Commands,
    commands=[
        *(init, tasks, run, runs, score, show, report, view, compare, gate, agreement, query),
        *(batches, import_, export, submit, k8s, workflows),
    ],
    context_settings={"max_content_width": 100},
)
@click.version_option(package_name="evalray", message="evalray %(version)s")
def cli() -> None:
    """Batch evaluation of language models and agents, on Ray."""


for _command in (cli, *cli.commands.values(), *workflows.commands.values()):
    click.help_option("-h", "--help")(_command)


def main(arguments: list[str] | None = None) -> None:
    heap.starting()
    try:
        cli(arguments, prog_name="evalray")
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            _leave_now(INTERRUPTED)
        raise
    finally:
        heap.settle()


def _leave_now(code: int) -> None:
    """Python would wait for every thread that a task has started, before even shutting Ray down."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(code)
