"""`evalray run`"""

import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from evalray.cli.exits import fail_on_errors, fail_on_judges, fail_on_verdict, say
from evalray.cli.flags import COUNT, catalogue_flags, full_flag, named_settings, role_flag, run_flags
from evalray.cli.gate_flags import chosen_gates, gate_flags, take_gates
from evalray.cli.retries import final_once
from evalray.core.errors import RunUnfinished

if TYPE_CHECKING:
    from evalray.core.plan import Plan
    from evalray.results.gates import Gates


@click.command()
@click.argument("job", required=False)
@click.option("--json", "manifest", metavar="MANIFEST", help="Run a manifest, such as --dry-run prints.")
@click.option(
    "--task",
    "tasks",
    metavar="NAME",
    multiple=True,
    help="Built in, lm-eval/…, inspect/… or module:attr. With a job, one of its tasks.",
)
@click.option("--dataset", "datasets", metavar="PATH", multiple=True, help="File, folder, glob or URI.")
@click.option("--model", "models", metavar="PROVIDER/NAME", multiple=True, help="Repeat it for several.")
@role_flag
@click.option(
    "--generation",
    metavar="KEY=VALUE",
    multiple=True,
    callback=named_settings,
    help="Override a setting of the job or task, such as max_tokens=8000. KEY=null unsets it.",
)
@click.option("--evaluator", "evaluators", metavar="NAME", multiple=True, help="Repeat it for several.")
@click.option("--sandbox", metavar="KIND", help="local, bubblewrap, docker or podman.")
@click.option("--input", metavar="FIELD", help="Default: input.")
@click.option("--target", metavar="FIELD", help="Default: target, if there is one.")
@click.option("--id", metavar="FIELD", help="Default: id, if there is one.")
@click.option("--output", metavar="FIELD", help="Score the answers in this field, in place of --task.")
@click.option("--encoding", metavar="NAME", help="Of the dataset's text. Default: UTF-8.")
@click.option("--rows", metavar="PATH", help="The key that holds the rows, such as examples.")
@click.option("--columns", metavar="A,B,C", help="Name the columns of a table that has no header.")
@click.option("--label-names", is_flag=True, default=None, help="Read a ClassLabel's numbers as its names.")
@click.option("--transform", metavar="FILE:NAME", help="A function that reshapes or filters each row.")
@click.option("--limit", type=COUNT, metavar="N", help="Take the first N cases of each task.")
@click.option("--max-connections", type=COUNT, metavar="N", help="Most calls at once to each model.")
@catalogue_flags
@run_flags
@gate_flags
@full_flag
@click.option("--dry-run", is_flag=True, help="Show the plan and estimate its cost. Runs and writes nothing.")
@final_once
def run(format_: str, dry_run: bool, full: bool, reports: tuple[str, ...], **flags: Any) -> None:
    """Run a JOB (a YAML file, or its name in jobs/), or a task over a dataset, and score it.

    The same command with the same --out does only what is missing.
    A task, model or evaluator takes arguments in brackets:

    \b
      evalray run jobs/sweep.yaml --limit 10
      evalray run --dataset traces.jsonl --evaluator helpfulness
      evalray run --task lm-eval/hellaswag --model hf/NAME
      evalray run --task generate --dataset cases.jsonl --evaluator numeric \\
        --model 'openai/NAME(temperature=0)'
    """
    from evalray.api.preferences import refuse_gates_on, split_plan
    from evalray.cli.output import Outputs, fail_on_gates, working
    from evalray.cli.planning import RunArguments
    from evalray.engine.driver import preview
    from evalray.reports.trackers.sending import checked_trackers, log_or_warn
    from evalray.results.gates import check_plan
    from evalray.results.stopping.steering import gates_of
    from evalray.results.view import View

    outputs, gate_settings = Outputs(format_, reports), take_gates(flags)
    request = RunArguments.of(flags)
    with working(format_, flags["out"]):
        manifests = request.manifests()
    gates = chosen_gates(request.job_gates(manifests), gate_settings)
    if dry_run and manifests:
        from evalray.jobs.schema.gates import GateSettings

        # Before the checks, so that a job can be looked at on a machine that lacks its keys or data.
        stated = {"gates": GateSettings(**vars(gates)) if gates else None}
        texts = [manifest.model_copy(update=stated).to_json() for manifest in manifests]
        click.echo(texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]")
    with working(format_, flags["out"]):
        plan = request.plan(manifests)
        gates = request.gates_within(plan, gates, gate_settings)
        trackers = checked_trackers(plan.policy.log_to)
        single, judges = split_plan(plan)
        gates = gates_of(plan.policy, gates)
        refuse_gates_on(judges, gates)
        check_plan(single, gates)
        cells, estimates = preview(single) if dry_run else ([], [])
    if dry_run:
        from evalray.cli.dry_run import show_plan, show_size

        for name in judges:
            say(f'The estimate leaves out "{name}", which makes two calls for each pair of answers.')
        cells = [cell.reported() for cell in cells]
        return show_size(cells, estimates) if manifests else show_plan(cells, estimates, format_)
    # Yesterday's checkpoints have had their verdict, and must not fail today's.
    models = {cell.model for cell in plan.cells} if plan.policy.add else None
    view = View(full=full, cluster_by=plan.policy.cluster_by)
    try:
        path = _execute(plan, gates)
    except RunUnfinished as error:
        if error.path:
            outputs.publish(plan.policy.out or error.path, gates, view, models=models)
        raise
    report, checked = outputs.publish(plan.policy.out or path, gates, view, just_finished=True, models=models)
    log_or_warn(plan.policy.out or path, trackers, say)
    fail_on_gates(checked, format_)
    if report.attacks:
        fail_on_verdict(report.attacks, plan.policy.fail_on_error)
    fail_on_judges(report.preferences, judges, plan.policy.fail_on_error)
    named = {cell.key for cell in plan.cells}
    return fail_on_errors(
        [entry for entry in report.summary if entry.key[:3] in named], plan.policy.fail_on_error
    )


def _execute(plan: "Plan", gates: "Gates") -> str:
    from evalray.api.launching import execute_plan
    from evalray.reports.terminal.progress import display

    with redirect_stdout(sys.stderr), display() as observer:
        return execute_plan(plan, observer, gates=gates)
