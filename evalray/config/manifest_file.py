"""Reads a manifest from JSON, as evalray or dash_evals wrote it."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from evalray.config.inspect_options import EvalOverrides, TaskArguments, unused_keys
from evalray.config.job_file import Variant
from evalray.config.manifest import DatasetEntry, Limits, Manifest, TaskEntry
from evalray.config.place import Keys, Place
from evalray.config.resolve_files import absolute, inline_files, setup_script
from evalray.config.resolve_samples import data_file, sample_entry
from evalray.config.resolve_settings import check_options, with_overrides
from evalray.config.resolve_variants import variant_config
from evalray.config.secrets import redacted_keys
from evalray.config.section import Section
from evalray.config.task_file import Dataset, LoaderArguments, Sample
from evalray.config.values import Name, SandboxValue, Specs
from evalray.config.yaml_file import MAX_BYTES, parse_documents, read_text
from evalray.core.errors import UsageError

MAX_MANIFEST_BYTES = 256 << 20


class _DashSample(Sample):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    target: str | list[str] = ""


class _DashDataset(Section):
    name: str | None = None
    format: Literal["memory", "json", "csv"] = "memory"
    samples: list[_DashSample] = []
    source: Name | None = None
    args: LoaderArguments | None = None

    @model_validator(mode="after")
    def _has_cases(self) -> Self:
        if not (self.samples if self.format == "memory" else self.source):
            raise ValueError("give it samples, or a source and the format json or csv")
        return self


class _DashContext(Section):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)
    unused: ClassVar = frozenset({"description", "dart_version", "flutter_version", "updated"})

    title: str
    version: str
    content: str


class _DashVariant(Variant):
    files: list[_DashContext] = []  # type: ignore[assignment]


class _DashTask(TaskArguments):
    name: Name
    func: Name | None = None
    dataset: _DashDataset
    system_message: str | None = None
    display_name: str | None = None
    version: int | str = 0
    files: dict[str, Name] = {}
    setup: str | None = None
    metadata: dict[str, Any] = {}


class _DashManifest(EvalOverrides):
    tasks: Annotated[list[_DashTask], Field(min_length=1)]
    model: Specs = []
    log_dir: str | None = None
    sandbox: SandboxValue | None = None


def load_manifests(path: str | os.PathLike[str]) -> list[Manifest]:
    """A file holds one manifest, or a list with one for each job."""
    path = Path(path).absolute()
    text = read_text(path, MAX_MANIFEST_BYTES)
    try:
        value = json.loads(text)
        with suppress(UsageError):
            return _manifests(value, Place(path))
        # Finding each key's line is slow, so it is done only for an error.
        return _manifests(value, Place(path, _lines(text, path)))
    except json.JSONDecodeError as error:
        raise Place(path, {(): error.lineno}).error(
            f"this is not valid JSON: {error.msg}. A manifest is what --dry-run prints."
        ) from None
    except RecursionError:
        raise Place(path).error("it is nested too deeply. Flatten it.") from None


def _lines(text: str, path: Path) -> dict[Keys, int]:
    """JSON is YAML, but for the escapes of surrogate pairs."""
    with suppress(UsageError):
        for _, place in parse_documents(text.replace("\\ud", "\\u0"), path) if len(text) <= MAX_BYTES else ():
            return dict(place.lines)
    return {}


def _manifests(value: Any, place: Place) -> list[Manifest]:
    if value == []:
        raise place.error("the list is empty. Give at least one manifest.")
    if isinstance(value, list):
        return [_manifest(each, place.at(index)) for index, each in enumerate(value)]
    return [_manifest(value, place)]


def _manifest(value: Any, place: Place) -> Manifest:
    if not isinstance(value, dict) or "manifest_version" not in value:
        return _from_dash(place.validate(_DashManifest, value), place)
    manifest = place.validate(Manifest, value)
    check_options(manifest.options, place.at("options"))
    for keys in redacted_keys(value):
        raise place.at(*keys).error("a secret was left out here. Put it back, or run the job itself.")
    return manifest


def _from_dash(dash: _DashManifest, place: Place) -> Manifest:
    # devals writes ROOT/.devals-tool/JOB/eval_set.json, and starts the runner in ROOT.
    above = place.folder.parent
    root = above.parent if above.name == ".devals-tool" else Path.cwd()
    folder = dash.log_dir
    manifest = Manifest(
        tasks=[_entry(task, place.at("tasks", index), root) for index, task in enumerate(dash.tasks)],
        model=dash.model,
        log_dir=folder if folder is None or "://" in folder else str(absolute(folder, root)),
        root=str(root),
        sandbox=dash.sandbox.spec() if dash.sandbox else None,
        ignored=unused_keys(dash) + [key for task in dash.tasks for key in unused_keys(task, "tasks.")],
    )
    return with_overrides(manifest, dash, place)


def _entry(task: _DashTask, place: Place, root: Path) -> TaskEntry:
    id_, _, suffix = task.name.partition(":")
    metadata = {"variant": suffix, **task.metadata}
    if written := metadata.get("variant_config"):
        here = place.at("metadata", "variant_config")
        variant = here.validate(_DashVariant, written)
        metadata["variant_config"] = variant_config(variant.model_copy(update={"files": []}), here, root)
        if variant.files:
            metadata["variant_config"]["files"] = [each.model_dump() for each in variant.files]
    return TaskEntry(
        func=task.func or id_,
        dataset=_dataset(task.dataset, place.at("dataset"), root),
        sandbox=task.sandbox.spec() if task.sandbox else None,
        files=inline_files(task.files, place.at("files"), root) or None,
        setup=setup_script(task.setup, root),
        generation=task.config.settings() if task.config else None,
        metadata=metadata,
        **task.model_dump(
            include={"name", "system_message", "version", "model", "model_roles", *Limits.model_fields}
        ),
    )


def _dataset(dataset: _DashDataset, place: Place, root: Path) -> DatasetEntry:
    if dataset.format != "memory":
        pointer = Dataset.model_validate({dataset.format: dataset.source, "args": dataset.args})
        return data_file(pointer, place, root)
    samples = [
        sample_entry(sample, place.at("samples", index), {}, root)
        for index, sample in enumerate(dataset.samples)
    ]
    return DatasetEntry(name=dataset.name, format="memory", samples=samples)
