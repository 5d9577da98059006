"""`evalray gate`"""

from typing import Any

import click

from evalray.cli.exits import FAILED, say
from evalray.cli.flags import format_flag, view_flags
from evalray.cli.gate_flags import chosen_gates, gate_flags, take_gates
from evalray.core.errors import UsageError


@click.command()
@click.argument("path", metavar="RUN")
@click.option("--job", metavar="JOB", help="Take the gates from this job file.")
@gate_flags
@view_flags
@format_flag("json", "markdown", "junit")
def gate(path: str, job: str | None, reports: tuple[str, ...], format_: str, **flags: Any) -> None:
    """Check a stored run against gates. Exits with 3 if one does not pass.

    \b
      evalray gate runs/new --threshold numeric=0.8 --max-errors 0.01
      evalray gate runs/new --against runs/main --margin 0.02 --report junit.xml
      evalray gate runs/new --against runs/main --no-new-failures
    """
    from evalray.cli.output import Outputs, fail_on_gates
    from evalray.jobs.resolve.job import job_gates
    from evalray.results.view import View

    gates = chosen_gates(None if job is None else job_gates(job), take_gates(flags))
    if not gates:
        raise UsageError(
            "There is no gate to check. Give --threshold, --max-errors, --max-cost, --against, "
            "or a --job that has gates."
        )
    report, checked = Outputs(format_, reports).publish(path, gates, View(**flags))
    if report.status != "finished":
        say("This run is unfinished, so it cannot pass.")
        raise click.exceptions.Exit(FAILED)
    fail_on_gates(checked, format_)
