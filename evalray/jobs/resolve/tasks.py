"""Finds a job's tasks and makes an entry for each task and variant."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalray.core.names import nearest
from evalray.datasets.records import listing, shown
from evalray.jobs.place import Place
from evalray.jobs.resolve.files import inline_files, matching, setup_script
from evalray.jobs.resolve.samples import resolve_dataset
from evalray.jobs.resolve.settings import narrowed
from evalray.jobs.resolve.variants import ResolvedVariant, given
from evalray.jobs.schema.inspect_options import TaskArguments
from evalray.jobs.schema.job_file import JobFile, JobTask
from evalray.jobs.schema.manifest import CaseLimits, DatasetEntry, Reporting, SampleFilter, TaskEntry
from evalray.jobs.schema.task_file import TaskFile
from evalray.jobs.yaml_file import read_document
from evalray.tasks.catalogues import is_catalogued

_SANDBOXED_TIME_LIMIT = 300
_TASK_FILES = ("task.yaml", "task.yml")
_MERGED = ("args", "metadata")
_NOT_FROM_A_JOB = ("id", "files", "workspace", "tests")


@dataclass(frozen=True)
class ChosenTask:
    id: str
    task: TaskFile
    place: Place
    choice: JobTask
    """What the job says of it."""
    choice_place: Place


def chosen_tasks(job: JobFile, place: Place, root: Path) -> list[ChosenTask]:
    place, inline = place.at("tasks"), job.tasks.inline or {}
    own = {
        id_
        for id_, choice in inline.items()
        if choice.dataset or choice.samples or is_catalogued(choice.func or id_)
    }
    found = {} if inline and own == inline.keys() else _discover(job.tasks.paths, place, root)
    if not inline and not found:
        raise place.missing(
            f"there is no tasks/*/task.yaml in {root}. Add one, or a task under tasks.inline."
        )
    if not inline:
        return [ChosenTask(id_, task, where, JobTask(), place) for id_, (task, where) in found.items()]
    chosen = []
    for id_, choice in inline.items():
        here = place.at("inline", id_)
        if id_ not in own and id_ not in found:
            hint = nearest(id_, found) or f" Found in {root}: {listing(found) or 'none'}."
            raise here.error(f"there is no such task.{hint} To define it here, give it a dataset.")
        task, where = (choice, here) if id_ in own else (_changed(found[id_][0], choice, here), found[id_][1])
        chosen.append(ChosenTask(id_, task, where, choice, here))
    return chosen


def _discover(patterns: list[str] | None, place: Place, root: Path) -> dict[str, tuple[TaskFile, Place]]:
    files = [] if patterns else list(_task_files(sorted(root.glob("tasks/*"))))
    for index, pattern in enumerate(patterns or ()):
        here = place.at("paths", index)
        if not (matches := list(_task_files(matching(pattern, root, here)))):
            raise here.missing("no folder here has a task.yaml. Name task folders, as in tasks/*.")
        files += matches
    found: dict[str, tuple[TaskFile, Place]] = {}
    for path in dict.fromkeys(files):
        value, where = read_document(path)
        task = where.validate(TaskFile, value)
        id_ = task.id or path.parent.name
        if id_ in found:
            raise where.at("id").error(f'"{shown(id_)}" is also the id at {found[id_][1]}. Rename one.')
        found[id_] = task, where
    return found


def _task_files(paths: list[Path]) -> Iterator[Path]:
    for path in paths:
        candidates = [path] if path.name in _TASK_FILES else [path / name for name in _TASK_FILES]
        yield from filter(Path.is_file, candidates)


def _changed(task: TaskFile, choice: JobTask, place: Place) -> TaskFile:
    changes = {name: getattr(choice, name) for name in choice.model_fields_set & TaskFile.model_fields.keys()}
    for name in _NOT_FROM_A_JOB:
        if name in changes:
            raise place.at(name).error("a job cannot change this. Set it in the task's own file.")
    changes |= {name: {**getattr(task, name), **getattr(choice, name)} for name in _MERGED}
    if task.generation and choice.generation:
        changes["generation"] = task.generation.model_copy(update=given(choice.generation))
    return task.model_copy(update=changes)


def task_entries(chosen: ChosenTask, job: JobFile, variants: list[ResolvedVariant]) -> Iterator[TaskEntry]:
    """Nothing, if the job's filters leave the task no sample."""
    task, place = chosen.task, chosen.place
    if task.func and task.solvers:
        raise place.at("solvers").error("a func brings its own solvers. Keep one of the two.")
    dataset = _dataset(chosen, job)
    if dataset.samples == []:
        return
    settings = _settings(task, job, is_catalogued(task.func or chosen.id))
    shared = {
        "func": task.func
        or (chosen.id if is_catalogued(chosen.id) or not (task.solvers or task.evaluators) else None),
        "files": inline_files(task.files, place.at("files")) or None,
        "setup": setup_script(task.setup, place.folder),
        **task.model_dump(include={"system_message", "version", "solvers", "evaluators"}),
    }
    metadata = {key: value for key, value in task.metadata.items() if key not in ("workspace", "tests")}
    metadata |= task.model_dump(include={"description", "display_name"}, exclude_none=True)
    for variant in _variants(chosen, variants):
        name = f"{chosen.id}:{variant.name}"
        own = {"variant": variant.name, "variant_config": variant.config, "args": task.args}
        varied: dict[str, Any] = {
            **settings,
            "generation": settings["generation"] | variant.generation or None,
        }
        yield TaskEntry(
            name=name,
            dataset=dataset.model_copy(update={"name": name}),
            metadata=metadata | {key: value for key, value in own.items() if value},
            **shared,
            **varied,
        )


def _settings(task: TaskFile, job: JobFile, catalogued: bool) -> dict[str, Any]:
    """Later layers win: the job, its task_defaults, inspect_task_args, the task's own keys."""
    settings: dict[str, Any] = {}
    generation, sandbox = given(job.generation), job.sandbox
    layers = (job.inspect_eval_arguments.task_defaults, task.inspect_task_args)
    for layer in (each or TaskArguments() for each in layers):
        settings |= layer.model_dump(
            include={*CaseLimits.model_fields, "model", "model_roles"}, exclude_none=True
        )
        generation |= layer.config.settings() if layer.config else {}
        sandbox = layer.sandbox or sandbox
    settings |= task.model_dump(
        include={*CaseLimits.model_fields, *Reporting.model_fields}, exclude_none=True
    )
    if sandbox := task.sandbox or sandbox:
        settings["sandbox"] = sandbox.spec()
        if (sandbox.kind or sandbox.environment) != "local" and not catalogued:
            settings.setdefault("time_limit", _SANDBOXED_TIME_LIMIT)
    return settings | {"generation": generation | given(task.generation)}


def _dataset(chosen: ChosenTask, job: JobFile) -> DatasetEntry:
    task, choice = chosen.task, chosen.choice
    brings_its_own = is_catalogued(task.func or chosen.id) and not (task.dataset or task.samples)
    dataset = DatasetEntry() if brings_its_own else resolve_dataset(task, chosen.place)
    if dataset.samples is not None:
        ids = [sample.id for sample in dataset.samples]
        _check_names(choice.include_samples, ids, "sample", chosen.choice_place.at("include-samples"))
        _check_names(choice.exclude_samples, ids, "sample", chosen.choice_place.at("exclude-samples"))
    wanted = SampleFilter(
        include_ids=choice.include_samples,
        exclude_ids=choice.exclude_samples,
        **job.sample_filters.model_dump(),
    )
    return narrowed(dataset, wanted)


def _variants(chosen: ChosenTask, variants: list[ResolvedVariant]) -> Iterator[ResolvedVariant]:
    include, exclude = chosen.choice.include_variants, chosen.choice.exclude_variants
    known = list(dict.fromkeys(name for variant in variants for name in (variant.base, variant.name)))
    _check_names(include, known, "variant", chosen.choice_place.at("include-variants"))
    _check_names(exclude, known, "variant", chosen.choice_place.at("exclude-variants"))
    for variant in variants:
        names = {variant.base, variant.name}
        if names.isdisjoint(exclude) and (include is None or not names.isdisjoint(include)):
            yield variant


def _check_names(names: list[str] | None, known: list[str], kind: str, place: Place) -> None:
    for index, name in enumerate(names or ()):
        if name not in known:
            hint = nearest(name, known) or f" Choose from: {listing(known)}."
            raise place.at(index).error(f'there is no {kind} "{shown(name)}".{hint}')
