"""From the arguments of `evalray run` to a Ray job, with every check that needs no cluster."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import click

from evalray.cli.exits import say
from evalray.cli.gate_flags import take_gates
from evalray.cli.planning import RunArguments
from evalray.cli.run import run
from evalray.cluster import needs
from evalray.cluster.entrypoint import entrypoint
from evalray.cluster.runtime_env import path_variables, with_variables
from evalray.cluster.upload import Upload
from evalray.core.errors import UsageError
from evalray.core.git import COMMIT_VARIABLE, stated_commit
from evalray.core.secrets import hints_at_secret
from evalray.jobs.resolve.job import find_job
from evalray.models.providers.services import URL_VARIABLES
from evalray.reports.trackers.tracker import Tracker

_REDIRECTS = (*URL_VARIABLES, "AWS_ENDPOINT_URL")
# SQLite's absolute paths have a fourth slash, and MLflow takes "databricks" for a server.
_RELATIVE_STORE = re.compile(r"(sqlite:///|file:)[^/].*|(?![/~]|databricks)[^:]+")


@dataclass(frozen=True)
class Submission:
    entrypoint: str
    runtime_env: dict[str, Any]
    upload: Upload
    out: str
    packages: list[str]
    """What its tasks and trackers need beyond evalray's own requirements."""

    @classmethod
    def of(cls, arguments: Sequence[str], runtime_env: Mapping[str, Any], include: Sequence[str]) -> Self:
        entrypoint(arguments)
        flags = run.make_context("submit", list(arguments), click.get_current_context().parent).params
        against = take_gates(flags).get("against")
        if flags.pop("reports"):
            raise UsageError("--report would write on the cluster. Use `evalray report` on --out afterwards.")
        del flags["format_"], flags["dry_run"]
        request = RunArguments.of(flags)
        job = find_job(request.job) if request.job else None
        # The job is read here as it will be there. Without these variables it would read other data.
        here = os.environ | runtime_env.get("env_vars", {})
        variables = {name: here[name] for name in (path_variables(job) if job else ()) if here.get(name)}
        os.environ.update(variables)
        manifests = request.manifests()
        out = _kept_out(flags["out"] or (manifests[0].options.get("out") if manifests else None))
        gates = request.job_gates(manifests)
        against = against or (gates.against if gates else None)

        upload = Upload(Path.cwd(), [Path(os.path.abspath(path)) for path in include])
        upload.require(_inside(file) for file in (job, request.manifest) if file)
        for location in _sent([*request.datasets, *needs.data_of(manifests)]):
            upload.require(needs.data_files(location))
        for location in _sent(needs.task_files_of(request.tasks, manifests)):
            upload.require([_existing(Path(location))])
        definitions = request.catalogue.get("include_path", ())
        folders = [*needs.definitions_of(request.tasks, manifests), *needs.workspaces_of(manifests)]
        for location in _sent(filter(None, [against, *definitions, *folders])):
            upload.require_folder(Path(location))

        paths = {request.job, request.manifest, against, *request.datasets, *definitions}
        runtime_env = with_variables(runtime_env, {name: _portable(path) for name, path in variables.items()})
        if COMMIT_VARIABLE not in runtime_env["env_vars"] and (commit := stated_commit()):
            runtime_env = with_variables(runtime_env, {COMMIT_VARIABLE: commit})
        _note_variables(runtime_env["env_vars"])
        command = entrypoint([_portable_argument(each, paths) for each in arguments])
        packages = needs.packages_of(request.tasks, manifests)
        trackers = needs.trackers_of(flags["log_to"], manifests)
        for tracker in trackers:
            _expect_kept(tracker, runtime_env["env_vars"])
        packages += needs.requirements_of(tracker.kind for tracker in trackers)
        return cls(command, runtime_env, upload, out, packages)


def _kept_out(out: str | None) -> str:
    if out and ("://" in out or os.path.isabs(out)):
        return out
    cause = f"--out {out} would be in a folder that Ray deletes" if out else "The run needs a place to stay"
    raise UsageError(
        f"{cause} after the job. Give --out a URI such as s3://BUCKET/NAME, "
        "or an absolute path on a disk that all nodes share."
    )


def _expect_kept(tracker: Tracker, sent: Mapping[str, str]) -> None:
    """The figures would be written, and then deleted with the job's folder."""
    if tracker.kind == "tensorboard":
        place, cure = tracker.options.get("dir", "tensorboard"), "tensorboard(dir=s3://BUCKET/NAME)"
    elif tracker.kind == "mlflow":
        place = tracker.options.get("uri") or sent.get("MLFLOW_TRACKING_URI", "")
        cure = 'mlflow(uri="http://HOST:5000")'
    else:
        return
    if not place:
        say(f"Unless the cluster sets MLFLOW_TRACKING_URI, the figures are lost with the job. Give {cure}.")
    elif _RELATIVE_STORE.fullmatch(place):
        raise UsageError(
            f"--log-to {tracker.kind} would write to {place}, in a folder that Ray deletes after the job. "
            f"Name a place that lasts, as in --log-to '{cure}'."
        )


def _inside(file: str | Path) -> Path:
    path = Path(os.path.abspath(file))
    if not path.is_relative_to(Path.cwd()):
        raise UsageError(
            f"{path} is outside the current folder, which is what is sent. Submit from above it."
        )
    return path


def _existing(file: Path) -> Path:
    if not file.is_file():
        raise UsageError(f"There is no file {file}. Check the name after inspect/.")
    return file


def _sent(locations: Iterable[str]) -> list[str]:
    """Those that are in the current folder. The cluster has to find any other by itself."""
    inside = []
    for location in dict.fromkeys(locations):
        path = needs.local_path(location)
        if path is None:
            continue
        if path.is_relative_to(Path.cwd()) or location.startswith(".."):
            inside.append(str(_inside(path)))
        else:
            say(f"{path} is outside the current folder and is not sent. The cluster's head must have it.")
    return inside


def _portable(path: str) -> str:
    """On the cluster, the current folder is somewhere else."""
    local = needs.local_path(path)
    is_anchored = path.startswith(("/", "~"))
    return os.path.relpath(local) if local and is_anchored and local.is_relative_to(Path.cwd()) else path


def _portable_argument(argument: str, paths: set[str | None]) -> str:
    flag, equals, value = argument.partition("=")
    if file := needs.task_file(value if flag == "--task" else argument):
        return argument.replace(f"inspect/{file}", f"inspect/{_portable(file)}", 1)
    if flag.startswith("--") and value in paths:
        return flag + equals + _portable(value)
    return _portable(argument) if argument in paths else argument


def _note_variables(sent: Mapping[str, str]) -> None:
    if keys := [name for name in sent if hints_at_secret(name)]:
        say(f"Ray shows {', '.join(keys)} to all who hold the cluster's token. Keys are safer on its nodes.")
    for name in _REDIRECTS:
        if os.environ.get(name) and name not in sent:
            say(f"{name} is set here and is not sent: the cluster uses its own. To send it: --env {name}.")
