"""What can be said about a model, checked in one place."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    SecretStr,
    ValidationError,
    field_validator,
)

from evalray.core.errors import UsageError
from evalray.core.names import nearest
from evalray.core.plan import Tag
from evalray.core.tags import checked_step, model_tags

_Count = Annotated[int, Field(ge=1)]
_Positive = Annotated[float, Field(gt=0)]
_Amount = Annotated[float, Field(ge=0)]
_Text = Annotated[str, Field(min_length=1)]

_MAY_HOLD_A_KEY = ("api_key", "api_key_env", "base_url")
_SET_BY_THE_CLIENT = ("model", "messages", "stream")


class Settings(BaseModel):
    """What shapes an answer. A model has defaults, and each call may override them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    temperature: _Amount | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    max_tokens: _Count | None = None
    stop: list[str] | None = None
    seed: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    reasoning_effort: _Text | None = None
    tool_choice: _Text | None = None
    """`auto`, `none`, `required`, or the name of a tool."""
    parallel_tool_calls: bool | None = None
    extra_body: dict[str, JsonValue] | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_protocol_alone(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in _SET_BY_THE_CLIENT:
            if name in body:
                raise ValueError(f'the client sets "{name}" itself, so leave it out')
        return body


class ModelOptions(Settings):
    """Everything that `get_model` takes."""

    label: _Text | None = None
    revision: _Text | None = None
    step: Annotated[int | float, BeforeValidator(checked_step)] | None = None
    tags: Annotated[dict[str, Tag], BeforeValidator(model_tags)] | None = None
    base_url: str | None = Field(default=None, repr=False)
    api_key: SecretStr | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    request_timeout: _Positive = 600.0
    stream: bool | None = None
    max_concurrency: _Count | None = None
    requests_per_minute: _Positive | None = None
    tokens_per_minute: _Positive | None = None
    batch: bool = False
    batch_poll: _Positive = 30.0
    input_price: _Amount | None = None
    output_price: _Amount | None = None
    cached_input_price: _Amount | None = None
    cache_write_price: _Amount | None = None
    long_cache_write_price: _Amount | None = None


_SETTING_NAMES = set(Settings.model_fields)
_Kind = TypeVar("_Kind", bound=Settings)


def checked(kind: type[_Kind], model: str, given: Mapping[str, Any]) -> _Kind:
    """None means the same as leaving an option out."""
    try:
        return kind(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
    name = str(first["loc"][0])
    if first["type"] == "extra_forbidden":
        hint = nearest(name, kind.model_fields) or f" Choose from: {', '.join(kind.model_fields)}."
        raise UsageError(
            f'{model}: there is no option "{name}".{hint} A server\'s own parameters go in extra_body.'
        )
    value = "not valid" if name in _MAY_HOLD_A_KEY or name == "extra_body" else repr(first["input"])
    cause = first["msg"].removeprefix("Value error, ")
    raise UsageError(f"{model}: {name} is {value}: {cause[0].lower()}{cause[1:]}.")


def given_settings(settings: Settings) -> dict[str, Any]:
    """The generation settings that have a value, as JSON values."""
    return settings.model_dump(include=_SETTING_NAMES, exclude_none=True)


def overlaid(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Each value in `above` wins, and `extra_body` is merged name by name."""
    merged = {**below, **{name: value for name, value in above.items() if value is not None}}
    if below.get("extra_body") and isinstance(above.get("extra_body"), dict):
        merged["extra_body"] = {**below["extra_body"], **above["extra_body"]}
    return merged


def overridden(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """As `overlaid`, where None in `above` takes the setting away."""
    return {
        name: value for name, value in overlaid(below, above).items() if above.get(name, True) is not None
    }
