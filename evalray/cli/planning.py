"""From the flags of `evalray run` to a plan: a job's, a manifest's, or that of tasks over a dataset."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self

from evalray.cli.exits import say
from evalray.core.errors import UsageError
from evalray.core.names import parse_call
from evalray.core.plan import Plan, joined
from evalray.core.source import Source
from evalray.tasks.catalogues import (
    Selection,
    is_catalogued,
    suite_of,
    suites_plan,
    take_arguments,
    takes_arguments,
)

if TYPE_CHECKING:
    from evalray.jobs.schema.gates import GateSettings
    from evalray.jobs.schema.manifest import Manifest
    from evalray.models.base import Model
    from evalray.results.gates import Gates

_DATA_FLAGS = ("input", "target", "id", "output", "encoding", "rows", "columns", "label_names", "transform")


@dataclass(frozen=True)
class RunArguments:
    options: Any
    """The flags that are `RunOptions`."""
    data: Mapping[str, str]
    """The flags that say how --dataset is read."""
    catalogue: Mapping[str, Any]
    """The flags that are `CatalogueArguments`."""
    job: str | None
    manifest: str | None
    tasks: tuple[str, ...]
    datasets: tuple[str, ...]
    models: tuple[str, ...]
    model_roles: Mapping[str, str]
    generation: Mapping[str, Any]
    evaluators: tuple[str, ...]
    sandbox: str | dict[str, Any] | None
    limit: int | None
    max_connections: int | None
    picks: tuple[str, ...] = ()
    """What --task says beside a job or a manifest. `tasks` is then empty."""

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> Self:
        options = dict(flags)
        data = {name: value for name in _DATA_FLAGS if (value := options.pop(name)) is not None}
        own = {field.name: options.pop(field.name) for field in fields(cls) if field.name in options}
        if own["sandbox"] is not None:
            kind, settings = parse_call(own["sandbox"])
            own["sandbox"] = {"kind": kind, **settings} if settings else kind
        if own["job"] is not None or own["manifest"] is not None:
            own["picks"], own["tasks"] = own["tasks"], ()
        catalogue = take_arguments(options)
        return cls(options, data, catalogue, **own)

    def manifests(self) -> list["Manifest"]:
        """Those of the job or of --json, as the flags change them. Direct flags and job kinds have none."""
        direct = [name for name, given in (("task", self.tasks), ("dataset", self.datasets)) if given]
        ways = [way for way, given in (("a job", self.job), ("--json", self.manifest)) if given is not None]
        ways += [f"--{name.replace('_', '-')}" for name in (*direct, *self.data)][:1]
        if len(ways) > 1:
            raise UsageError(f"Give {ways[0]} or {ways[1]}, not both.")
        if self.job is not None:
            from evalray.jobs.kinds import names_a_kind
            from evalray.jobs.resolve.job import resolve_job

            found = [] if names_a_kind(self.job) else [resolve_job(self.job)]
        elif self.manifest is not None:
            from evalray.cli.manifests import load_manifests

            found = load_manifests(self.manifest)
        elif self.datasets or any(map(is_catalogued, self.tasks)):
            found = []
        elif self.tasks:
            raise _lacks_dataset(self.tasks[0])
        else:
            raise UsageError("There is nothing to run. Give a job, --json, or --task with --dataset.")
        if self.picks:
            from evalray.jobs.picking import with_tasks

            found = with_tasks(found, self.picks)
        named = [*self.tasks, *(entry.func for manifest in found for entry in manifest.tasks)]
        if self.catalogue and not any(map(takes_arguments, named)):
            flag = next(iter(self.catalogue)).replace("_", "-")
            raise UsageError(f"--{flag} is for lm-eval/ tasks, and this run has none. Leave it out.")
        if ignored := sorted({name for manifest in found for name in manifest.ignored}):
            say(f"These settings have no effect in evalray: {', '.join(ignored)}.")
        return list(map(self._changed, found))

    def job_gates(self, manifests: list["Manifest"]) -> "GateSettings | None":
        """Several manifests make one run, which has one set of gates."""
        if self.job is not None and not manifests:
            from evalray.jobs.resolve.job import job_gates

            return job_gates(self.job)
        stated = [manifest.gates for manifest in manifests if manifest.gates]
        if any(gates != stated[0] for gates in stated):
            raise UsageError(f"{self.manifest}: its manifests have different gates. Run each on its own.")
        return stated[0] if stated else None

    def gates_within(self, plan: Plan, gates: "Gates", flags: Mapping[str, Any]) -> "Gates":
        """A job's gates may name what only its other tasks have. Those of the `flags` must all hold."""
        from evalray.results.gates import within_plan

        if not self.picks:
            return gates
        stated = {name for each in flags.values() if isinstance(each, Mapping) for name in each}
        gates, left = within_plan(plan, gates, stated)
        if left:
            say(f"These gates of the job are not checked, as no picked task has them: {', '.join(left)}.")
        return gates

    def plan(self, manifests: list["Manifest"]) -> Plan:
        from evalray.tasks.generation import with_generation

        return with_generation(self._plan(manifests), self.generation)

    def _plan(self, manifests: list["Manifest"]) -> Plan:
        if manifests:
            from evalray.jobs.plan import manifest_plan

            return manifest_plan(manifests, self.options)
        if self.job is None:
            return self._direct_plan()
        from evalray.jobs.kinds import JobFlags, plan_of_kind

        if self.sandbox or self.model_roles:
            flag = "--sandbox" if self.sandbox else "--model-role"
            raise UsageError(f"{flag} is not for a job of this kind. Leave it out.")
        flags = JobFlags(self.options, self.models, self.evaluators, self.limit, self.max_connections)
        return plan_of_kind(self.job, flags)

    def _direct_plan(self) -> Plan:
        from evalray.jobs.named_parts import make_evaluator, make_model
        from evalray.tasks.roles import GRADER

        catalogued = list(filter(is_catalogued, self.tasks))
        own = [task for task in self.tasks if task not in catalogued]
        if own and not self.datasets:
            raise _lacks_dataset(own[0])
        if catalogued and not own and (unused := [*(["dataset"] if self.datasets else []), *self.data]):
            flag = unused[0].replace("_", "-")
            raise UsageError(f'"{catalogued[0]}" brings its own dataset. Leave out --{flag}.')
        models = [make_model(spec, self.max_connections) for spec in self.models]
        roles = {role: make_model(spec, self.max_connections) for role, spec in self.model_roles.items()}
        plans = self._own_plans(own, models, roles) if own or not catalogued else []
        if catalogued:
            added = () if own else tuple(make_evaluator(each, roles.get(GRADER)) for each in self.evaluators)
            shared: Any = {"limit": self.limit, "sandbox": self.sandbox, "evaluators": added, "roles": roles}
            suites = [suite_of(Selection.of(task, self.catalogue, **shared), models) for task in catalogued]
            plans.append(suites_plan(suites, self.options))
        return joined(plans)

    def _own_plans(self, tasks: list[str], models: list["Model"], roles: dict[str, "Model"]) -> list[Plan]:
        from evalray.api.plans import direct_plan
        from evalray.jobs.functions import resolve_task
        from evalray.tasks.registry import is_task_factory

        data: Any = self.data
        paths = self.datasets[0] if len(self.datasets) == 1 else list(self.datasets)
        source = Source(paths, limit=self.limit, **data)
        named = () if source.output else tasks
        factories = [task for task in named if is_task_factory(resolve_task(parse_call(task)[0]))]
        plain = [task for task in tasks if task not in factories]
        if self.sandbox and not factories and len(tasks) == len(self.tasks):
            raise UsageError("--sandbox is for tasks made with @task, such as bug_fix. Leave it out.")
        plans = []
        for task in factories:
            from evalray.jobs.plan import direct_task_plan

            plans.append(
                direct_task_plan(
                    task, source, models, self.evaluators, self.sandbox, self.options, self.model_roles
                )
            )
        if plain or not plans:
            plans.append(direct_plan(plain, source, self.evaluators, models, self.options, roles=roles))
        return plans

    def _changed(self, manifest: "Manifest") -> "Manifest":
        from evalray.models.options import overridden

        changed = manifest.model_copy(deep=True)
        changed.model = [*self.models] or changed.model
        changed.max_connections = self.max_connections or changed.max_connections
        for entry in changed.tasks:
            entry.model = None if self.models else entry.model
            entry.model_roles = {**(entry.model_roles or {}), **self.model_roles} or None
            if self.generation:  # A task's own code may read them, and --dry-run shows them.
                entry.generation = overridden(entry.generation or {}, self.generation) or None
            entry.evaluators = [*self.evaluators] or entry.evaluators
            entry.sandbox = self.sandbox or entry.sandbox
            entry.dataset.limit = self.limit or entry.dataset.limit
            if takes_arguments(entry.func):
                entry.metadata["args"] = {**entry.metadata.get("args", {}), **self._over_a_job()}
        return changed

    def _over_a_job(self) -> dict[str, Any]:
        """A job's paths start from its root, and those of a flag from the current folder."""
        folders = [
            os.path.abspath(os.path.expanduser(each)) for each in self.catalogue.get("include_path", ())
        ]
        return {**self.catalogue, **({"include_path": folders} if folders else {})}


def _lacks_dataset(task: str) -> UsageError:
    return UsageError(
        f'The task "{task}" needs a dataset. Give one with --dataset. A benchmark of lm-evaluation-harness '
        "brings its own, and is named lm-eval/NAME. So does a task of Inspect AI, named inspect/PACKAGE/NAME "
        "or inspect/FILE.py@NAME."
    )
