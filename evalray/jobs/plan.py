"""From manifests to one plan: a cell for each task, variant and model."""

import functools
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from evalray.core.errors import about
from evalray.core.options import RunOptions, given_options, make_plan, make_policy, new_out
from evalray.core.plan import DEFAULT_CONCURRENCY, Plan, joined
from evalray.core.source import Source
from evalray.datasets.locations import within
from evalray.jobs.cells import entry_cell, entry_suite
from evalray.jobs.functions import resolve_task
from evalray.jobs.named_parts import make_model, split_spec
from evalray.jobs.samples.sources import READING, choice_style, task_source
from evalray.jobs.schema.manifest import DatasetEntry, Fields, Manifest, Spec, TaskEntry
from evalray.models.base import Model
from evalray.tasks.catalogues import Suite, is_catalogued, suites_plan
from evalray.tasks.registry import bound_arguments, task_name


def manifest_plan(manifests: Sequence[Manifest], options: RunOptions) -> Plan:
    """`options` override the manifests' own. Several manifests make one run, under the first one's policy."""
    sources: dict[str, Source] = {}
    plans: list[Plan] = []
    for manifest in manifests:
        chosen = _options(manifest, options)
        chosen["out"] = plans[0].policy.out if plans else chosen.get("out") or new_out()
        plans.append(suites_plan(list(_suites(manifest, sources, chosen["out"])), chosen))
    keys = Counter(cell.key for plan in plans for cell in plan.cells)
    numbered = enumerate(zip(manifests, plans, strict=True), 1)
    return joined([_told_apart(plan, f"{each.name or number}/", keys) for number, (each, plan) in numbered])


def _told_apart(plan: Plan, prefix: str, keys: Counter[tuple[str, str, str]]) -> Plan:
    """A cell that several manifests have gets its own manifest's name."""
    grouped = {task for group in plan.groups for task in group.tasks}
    cells = (
        replace(cell, task=prefix + cell.task) if keys[cell.key] > 1 and cell.task not in grouped else cell
        for cell in plan.cells
    )
    return replace(plan, cells=tuple(cells))


def direct_task_plan(
    func: str,
    source: Source,
    models: Sequence[Model],
    evaluators: Sequence[Spec],
    sandbox: str | dict[str, Any] | None,
    options: RunOptions,
    roles: Mapping[str, Spec] | None = None,
) -> Plan:
    """One `@task` over files of samples. Arguments in `NAME(key=value)` join its config."""
    name, arguments = split_spec(func)
    factory = resolve_task(name)
    variant = bound_arguments(functools.partial(factory, **arguments))
    fields = Fields(input=source.input, target=source.target, id=source.id)
    reading = {option: getattr(source, option) for option in READING}
    entry = TaskEntry(
        name=":".join(filter(None, (task_name(factory), variant))),
        func=name,
        dataset=DatasetEntry(format="json", fields=fields, limit=source.limit, **reading),
        sandbox=sandbox,
        evaluators=list(evaluators) or None,
        model_roles=dict(roles) if roles else None,
        metadata={"variant": variant, "args": arguments},
    )
    samples = task_source(entry, [source.data] if isinstance(source.data, str) else source.data)
    with about(f'Task "{entry.name}"'):
        cells = [entry_cell(entry, factory, samples, model) for model in models or (None,)]
    return make_plan(cells, options)


def _options(manifest: Manifest, flags: RunOptions) -> RunOptions:
    chosen: Any = {"out": manifest.log_dir} | manifest.options | given_options(flags)
    if "tags" in manifest.options:
        chosen["tags"] = {**make_policy({"tags": manifest.options["tags"]}).tags, **make_policy(flags).tags}
    if manifest.max_connections and not chosen.get("concurrency") and not chosen.get("max_workers"):
        chosen["concurrency"] = max(DEFAULT_CONCURRENCY, manifest.max_connections * len(manifest.model))
    return cast(RunOptions, chosen)


def _suites(manifest: Manifest, sources: dict[str, Source], out: Any) -> Iterator[Suite]:
    models = [make_model(spec, manifest.max_connections) for spec in manifest.model]
    for given in manifest.tasks:
        entry = _placed(given, manifest, out)
        with about(f'Task "{entry.name}"'):
            own = [make_model(entry.model, manifest.max_connections)] if entry.model else models
        if is_catalogued(entry.func):
            yield entry_suite(entry, own, manifest.root)
            continue
        with about(f'Task "{entry.name}"'):
            # The engine reads each Source object once.
            key = entry.model_dump_json(include={"dataset", "files", "setup"}) + repr(choice_style(entry))
            source = sources.setdefault(key, task_source(entry))
            function = None if entry.func is None else resolve_task(entry.func, manifest.root)
            yield Suite([entry_cell(entry, function, source, model) for model in own or (None,)])


def _placed(entry: TaskEntry, manifest: Manifest, out: Any) -> TaskEntry:
    """Saved examples go where the run does."""
    metadata = entry.metadata
    if metadata.get("save_examples") and out:
        remote = "://" in str(out)
        folder = within(out, "examples") if remote else os.path.abspath(os.path.join(out, "examples"))
        metadata = metadata | {"examples_dir": folder}
    return entry.model_copy(update={"metadata": metadata, "sandbox": entry.sandbox or manifest.sandbox})
