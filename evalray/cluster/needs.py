"""The local files and the packages that a run needs, as far as they can be known without running it."""

import os
import re
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from evalray.core.names import parse_call
from evalray.core.values import one_or_many
from evalray.datasets.files import find_files
from evalray.jobs.schema.manifest import Manifest
from evalray.reports.trackers.tracker import Tracker
from evalray.tasks.catalogues import Selection, is_catalogued


def data_of(manifests: Iterable[Manifest]) -> Iterator[str]:
    """The paths, globs and URIs of datasets and of few-shot examples."""
    for manifest in manifests:
        for entry in manifest.tasks:
            examples = entry.dataset.few_shot
            yield from filter(None, (entry.dataset.path, examples and examples.path))


def workspaces_of(manifests: Iterable[Manifest]) -> list[str]:
    samples = (sample for each in manifests for entry in each.tasks for sample in entry.dataset.samples or ())
    return [folder for sample in samples if isinstance(folder := sample.metadata.get("workspace"), str)]


def definitions_of(tasks: Iterable[str], manifests: Iterable[Manifest]) -> Iterator[str]:
    """The folders that lm-eval's tasks name in their own arguments."""
    for each in _selections(tasks, manifests):
        if each.prefix == "lm-eval":
            for folder in one_or_many(each.arguments.get("include_path")):
                yield os.path.join(each.root or "", os.path.expanduser(str(folder)))


def task_files_of(tasks: Iterable[str], manifests: Iterable[Manifest]) -> Iterator[str]:
    for each in _selections(tasks, manifests):
        if file := task_file(each.spec):
            yield os.path.join(each.root or "", os.path.expanduser(file))


def task_file(task: str) -> str | None:
    """The FILE of `inspect/FILE@NAME`."""
    found = re.match(r"inspect/([^(]+\.py)(@|\(|$)", task.strip())
    return found[1] if found else None


def packages_of(tasks: Iterable[str], manifests: Iterable[Manifest]) -> list[str]:
    """The requirements of each catalogue's extra, and inspect-evals.

    Any other package of tasks may be private, and a public index can have a stranger's under its name.
    """
    selections = list(_selections(tasks, manifests))
    needed = requirements_of({each.prefix for each in selections})
    if any(each.spec.startswith("inspect/inspect_evals/") for each in selections):
        # Its version is in the fingerprint, so a new release would otherwise undo a resume.
        here = [f"inspect-evals=={each.version}" for each in metadata.distributions(name="inspect-evals")]
        needed.append(here[0] if here else "inspect-evals")
    return needed


def trackers_of(flags: Iterable[str] | None, manifests: Iterable[Manifest]) -> list[Tracker]:
    """`flags` are those of --log-to, which replace a job's own."""
    specs = flags or [spec for each in manifests for spec in one_or_many(each.options.get("log_to"))]
    return [Tracker.of(spec) for spec in specs]


def requirements_of(extras: Iterable[str]) -> list[str]:
    markers = {f"extra == '{extra}'" for extra in extras}
    stated = (each.partition("; ") for each in metadata.requires("evalray") or ())
    return [requirement for requirement, _, marker in stated if marker in markers]


def _selections(tasks: Iterable[str], manifests: Iterable[Manifest]) -> Iterator[Selection]:
    yield from (Selection.of(task, {}) for task in tasks if is_catalogued(task))
    for manifest in manifests:
        for entry in (each for each in manifest.tasks if is_catalogued(each.func)):
            spec, arguments = parse_call(str(entry.func))
            yield Selection(spec, entry.parameters | arguments, root=manifest.root)


def data_files(location: str) -> list[Path]:
    return [Path(file.path) for file in find_files(location)]


def local_path(location: str) -> Path | None:
    """None for a URI."""
    return None if "://" in location else Path(os.path.abspath(os.path.expanduser(location)))
