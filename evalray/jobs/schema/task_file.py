"""What task.yaml and sample files may hold."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from evalray.jobs.scalars import typed
from evalray.jobs.schema.inspect_options import GenerationSettings, TaskArguments
from evalray.jobs.schema.manifest import CaseLimits, Count, DataOptions, Fields, Reporting, Tags
from evalray.jobs.schema.section import Section
from evalray.jobs.schema.values import Metadata, Name, SandboxValue, Specs, Texts


class WorkspaceSource(Section):
    path: str | None = None
    git: str | None = None
    ref: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.git is None):
            raise ValueError("give either path or git")
        return self


class SampleDefaults(Section):
    """What a task gives to each of its samples, unless the sample has its own."""

    files: dict[str, Name] = {}
    """From a path in the workspace to a file or a folder, or to text of several lines."""
    setup: str | None = None
    """A shell script, or the path of one, that runs in the new workspace."""
    sandbox: SandboxValue | None = None
    workspace: Name | WorkspaceSource | None = None
    """A folder to copy, or {git, ref}."""
    tests: Name | dict[str, Name] | None = None
    """Hidden tests: a glob, or a mapping like files."""
    metadata: Metadata = {}


class Sample(SampleDefaults):
    verbatim: ClassVar = frozenset({"id", "input", "target"})

    id: Name
    input: str | list[Metadata] | Metadata
    """Text, a list of {role, content}, or {media, instruction}."""
    target: str | list[str]
    choices: list[str] | None = None
    difficulty: str | None = None
    tags: Tags | None = None


class Samples(Section):
    paths: Texts = []
    """Globs of YAML files, each with one sample or several."""
    inline: list[Sample] = []

    @classmethod
    def expanded(cls, value: Any) -> Any:
        return {"inline": value} if isinstance(value, list) else value


SamplesValue = Annotated[
    Samples, BeforeValidator(Samples.expanded, json_schema_input_type=Samples | list[Sample])
]


class LoaderArguments(Section):
    model_config = ConfigDict(extra="allow")
    unused: ClassVar = frozenset(
        {"auto_id", "delimiter", "dialect", "fs_options", "name", "seed", "shuffle", "shuffle_choices"}
    )

    limit: Count | None = None
    encoding: str | None = None
    sample_fields: Fields | None = None


class Dataset(DataOptions):
    samples: SamplesValue | None = None
    json_path: str | None = Field(None, alias="json")
    """Another name for path."""
    csv: str | None = None
    """Another name for path."""
    args: LoaderArguments | None = None

    @classmethod
    def expanded(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.samples, self.path, self.json_path, self.csv)) != 1:
            raise ValueError("give exactly one of samples, path, json and csv")
        return self


DatasetValue = Annotated[Dataset, BeforeValidator(Dataset.expanded, json_schema_input_type=Dataset | str)]


def _version(value: Any) -> Any:
    return number if type(number := typed(value)) is int else value


class TaskFile(SampleDefaults, CaseLimits, Reporting):
    """An evalray task."""

    id: Name | None = None
    """Default: the name of the task's folder."""
    func: Name | None = None
    """A short name, module:attr or a dotted path. Default: the id, unless solvers or evaluators are given."""
    description: str | None = None
    display_name: str | None = None
    version: Annotated[int | str, BeforeValidator(_version)] = 0
    system_message: str | None = None
    dataset: DatasetValue | None = None
    samples: SamplesValue | None = None
    """Short for dataset.samples."""
    args: Metadata = {}
    """Merged into the config that the task's function gets."""
    generation: GenerationSettings | None = None
    solvers: Specs | None = None
    """The chain of a task that has no func."""
    evaluators: Specs | None = None
    """They replace the task's scorers."""
    inspect_task_args: TaskArguments | None = None
