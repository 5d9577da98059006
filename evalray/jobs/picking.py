"""`--task` beside a job: some of its tasks, as they would run in the whole job."""

from collections.abc import Sequence

from evalray.core.errors import UsageError
from evalray.core.names import picked
from evalray.jobs.schema.manifest import Manifest


def with_tasks(manifests: Sequence[Manifest], patterns: Sequence[str]) -> list[Manifest]:
    """A pattern is a task's id, ID:VARIANT for one of its variants, or a glob of either."""
    if not manifests:
        raise UsageError("--task is not for a job of this kind. Leave it out.")
    entries = [entry for manifest in manifests for entry in manifest.tasks]
    known = dict.fromkeys([*(entry.id for entry in entries), *(entry.name for entry in entries)])
    names = picked(patterns, known, "The job")
    left = [
        manifest.model_copy(update={"tasks": tasks})
        for manifest in manifests
        if (tasks := [entry for entry in manifest.tasks if names & {entry.id, entry.name}])
    ]
    # The first manifest says where the run goes, even if none of its tasks is picked.
    if not any(names & {entry.id, entry.name} for entry in manifests[0].tasks):
        out = manifests[0].options.get("out") or manifests[0].log_dir
        left[0].options = left[0].options | {"out": out}
    return left
