"""The manifest: a job with its references resolved, one entry for each task and variant."""

import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evalray.jobs.schema.gates import GateSettings
from evalray.jobs.schema.section import Section
from evalray.jobs.secrets import without_secrets

Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
FileContents = dict[str, str | dict[Literal["base64"], str]]
"""From a path in the workspace to what the file holds."""
Spec = str | dict[str, Any]
"""`name(key=value)`, or a mapping of `name` and the options."""


def _tag_list(tags: Any) -> Any:
    return [tag.strip() for tag in tags.split(",") if tag.strip()] if isinstance(tags, str) else tags


Tags = Annotated[list[str], BeforeValidator(_tag_list, json_schema_input_type=list[str] | str)]


class SampleEntry(Section):
    id: str
    input: str | list[dict[str, Any]] | dict[str, Any]
    target: str | list[str] = ""
    choices: list[str] | None = None
    sandbox: str | dict[str, Any] | None = None
    files: FileContents | None = None
    """To be merged over the task's."""
    setup: str | None = None
    """A script that replaces the task's."""
    metadata: dict[str, Any] = {}
    """`workspace` is an absolute folder, `tests` is {destination: text} and `tags` is a list."""


class Fields(Section):
    """Each is a field's name, a dotted path or a template."""

    input: str | None = None
    target: str | None = None
    id: str | None = None
    choices: str | list[str] | None = None
    """The field that holds the list of choices, or one field for each choice."""


class FewShot(Section):
    path: str | None = None
    """Where the examples are. Default: the dataset's own path."""
    split: str | None = None
    count: Annotated[int, Field(ge=0, le=10_000)] = 5
    """How many examples each case gets."""
    match: str | None = None
    """A field, such as subject, in which an example must equal the case."""
    template: str | None = None
    """How one example is written."""
    seed: int | None = None
    """Draws the examples at random. Default: the first ones."""


class DataOptions(Section):
    """How a data file becomes cases."""

    path: str | None = None
    """A file, folder, glob, URI or hf:// dataset."""
    subset: str | None = None
    split: str | None = None
    revision: str | None = None
    encoding: str | None = None
    rows: str | None = None
    """The dotted path to the list that holds the rows, such as examples or data.paragraphs.qas."""
    columns: list[str] | str | None = None
    """The names of the columns of a table that has no header."""
    file_field: str | None = None
    """A field to add to each row, with the name of its file."""
    label_names: bool | None = None
    """The numbers in a Hugging Face ClassLabel column become their names."""
    transform: str | None = None
    """file.py:function. It takes a row, and returns a row, several, or whether to keep the row."""
    limit: Count | None = None
    """Use only the first cases."""
    fields: Fields | None = None
    prompt: str | None = None
    """A template over the row's fields that makes the input."""
    system_message: str | None = None
    """A template that makes each case's system message."""
    shuffle_choices: int | None = None
    """A seed. Each case's choices get an order of their own, and its target is the right one's letter."""
    target_is_index: bool = False
    """The target is the position of the right choice, from 0."""
    few_shot: FewShot | None = None


class TagFilter(Section):
    include_tags: Tags = []
    """All of these are needed."""
    exclude_tags: Tags = []
    """Any of these rejects."""

    def accepts(self, tags: list[str]) -> bool:
        return set(self.include_tags) <= set(tags) and set(self.exclude_tags).isdisjoint(tags)


class SampleFilter(TagFilter):
    include_ids: list[str] | None = None
    exclude_ids: list[str] = []

    def keeps(self, id_: str, tags: list[str]) -> bool:
        wanted = self.include_ids is None or id_ in self.include_ids
        return wanted and id_ not in self.exclude_ids and self.accepts(tags)


class DatasetEntry(DataOptions):
    """Has either `samples` or `path`. A local path is absolute."""

    name: str | None = None
    format: Literal["memory", "json", "csv"] | None = None
    samples: list[SampleEntry] | None = None
    filter: SampleFilter | None = None
    """For the rows of `path`. Inline samples are filtered already."""


class CaseLimits(Section):
    epochs: Count | None = None
    message_limit: Count | None = None
    token_limit: Count | None = None
    time_limit: Seconds | None = None


class Reporting(Section):
    headline: str | None = None
    """The evaluator that stands for the task in the suite. Default: the first."""
    reduce: list[str] | str | None = None
    """How a case's epochs become one value, such as pass@3. The first of several gives the headline."""


class TaskEntry(CaseLimits, Reporting):
    """The job's sandbox, limits and generation settings are already folded in."""

    name: str
    """`ID:VARIANT`."""
    func: str | None = None
    """None for a task made of `solvers` and `evaluators`."""
    dataset: DatasetEntry
    system_message: str | None = None
    model: Spec | None = None
    """Takes the place of the job's models."""
    model_roles: dict[str, Spec] | None = None
    """The role `grader` is the model that judges."""
    sandbox: str | dict[str, Any] | None = None
    """What `SandboxSpec.of` takes."""
    files: FileContents | None = None
    setup: str | None = None
    version: int | str = 0
    generation: dict[str, Any] | None = None
    solvers: list[Spec] | None = None
    evaluators: list[Spec] | None = None
    metadata: dict[str, Any] = {}
    """`variant`, `variant_config`, `args`, `save_examples`, `examples_dir` and the task's own."""

    @property
    def parameters(self) -> dict[str, Any]:
        """The task's `args`, and over them the variant's `task_parameters`."""
        variant = self.metadata.get("variant_config") or {}
        return {**(self.metadata.get("args") or {}), **(variant.get("task_parameters") or {})}

    @property
    def variant(self) -> str:
        return str(self.metadata.get("variant") or "")

    @property
    def id(self) -> str:
        return self.name.removesuffix(f":{self.variant}")


class Manifest(Section):
    manifest_version: Literal[1] = 1
    name: str | None = None
    description: str | None = None
    tasks: Annotated[list[TaskEntry], Field(min_length=1)]
    model: list[Spec] = []
    log_dir: str | None = None
    """The run's folder, unless `options` has `out`."""
    root: str | None = None
    """The folder that holds tasks/."""
    sandbox: str | dict[str, Any] | None = None
    max_connections: Count | None = None
    """The most calls in flight to each model."""
    options: dict[str, Any] = {}
    """`RunOptions`, with what the job's other keys mean for them, such as `fail_on_error`."""
    gates: GateSettings | None = None
    ignored: list[str] = []
    """Settings that were given and have no effect here."""

    def to_json(self) -> str:
        """The only form in which a manifest is printed or stored: it holds no secret."""
        return json.dumps(without_secrets(self.model_dump(mode="json", exclude_none=True)), indent=2)
