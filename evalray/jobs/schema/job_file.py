"""What a job file, a variant and the head of a context file may hold."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from evalray.core.run_options import OPTIONS
from evalray.jobs.scalars import is_null, typed
from evalray.jobs.schema.gates import GateSettings
from evalray.jobs.schema.inspect_options import EvalArguments, GenerationSettings
from evalray.jobs.schema.manifest import Count, Seconds, TagFilter
from evalray.jobs.schema.section import Section
from evalray.jobs.schema.task_file import TaskFile
from evalray.jobs.schema.values import Free, Metadata, Name, SandboxValue, Specs, Texts


class McpServerEntry(Section):
    name: str | None = None
    command: str | None = None
    args: list[str] | None = None
    env: dict[str, str] | None = None
    cwd: str | None = None
    transport: Literal["stdio", "sandbox", "http"] | None = None
    url: str | None = None
    authorization: str | None = None
    headers: dict[str, str] | None = None
    timeout: Seconds | None = None
    ref: str | None = None
    """module:attr of a server."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.command and self.url:
            raise ValueError("it has both command and url. Keep one of them")
        if not (self.command or self.url or self.ref):
            raise ValueError("give it a command, a url or a ref")
        return self


class Variant(Section):
    """One way to run every task."""

    name: Name | None = None
    """For a variant in a file of its own. Default: the file's name."""
    description: str | None = None
    files: Texts = []
    """Globs of context files, from the root."""
    mcp_servers: list[McpServerEntry | Name] = []
    skills: Texts = []
    """Globs of folders with a SKILL.md, from the root."""
    task_parameters: Metadata = {}
    generation: GenerationSettings | None = None


class JobTask(TaskFile):
    """Changes to the task of this id or, with a dataset, a task of its own."""

    include_samples: Texts | None = Field(default=None, alias="include-samples")
    exclude_samples: Texts = Field(default=[], alias="exclude-samples")
    include_variants: Texts | None = Field(default=None, alias="include-variants")
    exclude_variants: Texts = Field(default=[], alias="exclude-variants")


def _empty_if_null(value: Any) -> Any:
    return {} if is_null(value) else value


JobTaskValue = Annotated[JobTask, BeforeValidator(_empty_if_null, json_schema_input_type=JobTask | None)]
VariantValue = Annotated[Variant, BeforeValidator(_empty_if_null, json_schema_input_type=Variant | None)]
Options = Annotated[Free, Field(json_schema_extra={"propertyNames": {"enum": [*OPTIONS]}})]


class Tasks(Section):
    paths: Texts | None = None
    """Globs of task folders, from the root. Default: tasks/*."""
    inline: dict[str, JobTaskValue] | None = None
    """When given, only these tasks run."""

    @classmethod
    def expanded(cls, value: Any) -> Any:
        is_names = isinstance(value, list) and value and all(isinstance(each, str) for each in value)
        return {"inline": {name: {} for name in value}} if is_names else value


TasksValue = Annotated[Tasks, BeforeValidator(Tasks.expanded, json_schema_input_type=Tasks | list[str])]


class JobFile(Section):
    """An evalray job."""

    model_config = ConfigDict(extra="allow")
    unused: ClassVar = frozenset({"max_retries"})

    models: Specs
    """Each is provider/name, provider/name(option=value) or {name, option: value}. It may be []."""
    description: str | None = None
    tasks: TasksValue = Tasks()
    """A list of names is short for `inline` with no changes."""
    variants: dict[str, VariantValue] | list[Name] | None = None
    """By name, or a list of files from this one."""
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Each combination of these values is crossed with each variant."""
    task_filters: TagFilter = TagFilter()
    sample_filters: TagFilter = TagFilter()
    sandbox: SandboxValue | None = None
    generation: GenerationSettings | None = None
    """Defaults for every task."""
    max_connections: Count | None = None
    """The most calls in flight to each model."""
    logs_dir: str | None = None
    """Each run gets a new folder in it, named by the time."""
    log_dir: str | None = None
    """Another name for logs_dir."""
    save_examples: bool = False
    options: Options = {}
    """The options of a run, such as out, concurrency, epochs and retries."""
    gates: GateSettings | None = None
    """What the run must meet, or exit with 3."""
    inspect_eval_arguments: EvalArguments = EvalArguments()

    @field_validator("models", "options", mode="before")
    @classmethod
    def _tags_as_written(cls, value: Any) -> Any:
        """So that a version 1.10 does not become 1.1."""
        if isinstance(value, list):
            return list(map(cls._tags_as_written, value))
        has_tags = isinstance(value, dict) and "tags" in value
        return {**value, "tags": typed(value["tags"], exact=True)} if has_tags else value


class FrontMatter(Section):
    @classmethod
    def expanded(cls, value: Any) -> Any:
        """Other tools keep their own keys there."""
        return (
            {key: value[key] for key in cls.model_fields if key in value}
            if isinstance(value, dict)
            else value
        )


class ContextHead(FrontMatter):
    title: str
    version: str
    description: str


class SkillHead(FrontMatter):
    name: str | None = None
    description: str
