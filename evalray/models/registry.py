"""From a name such as `openai/gpt-4o-mini` to a model."""

import functools
import re
from collections.abc import Callable
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from evalray.core.errors import UsageError
from evalray.core.names import parse_call, resolve
from evalray.core.scope import current_scope
from evalray.fingerprint.reads import read_variable
from evalray.models.base import Model
from evalray.models.providers.services import PROVIDERS, provider_of
from evalray.models.providers.strands_wire import is_from_strands

_BUILT_IN = dict.fromkeys(PROVIDERS, f"{__name__}:_served") | {"hf": "evalray.models.local.model:HFModel"}
# Strands Agents takes Bedrock's ids with no provider before them.
_BEDROCK_ID = re.compile(r"([a-z-]+\.)?anthropic\.claude-[^/]+")


def get_model(name: str | Model | object = None, **options: Any) -> Model:
    """The model called `provider/name`. Without a name, the one under evaluation, or `EVALRAY_MODEL`.

    Options say how to reach it (`base_url`, `api_key`, `api_key_env`, `request_timeout`, `stream`), how
    much of it to use (`max_concurrency`, `requests_per_minute`, `tokens_per_minute`), what a million tokens
    cost (`input_price`, `output_price`), what to call it (`label`, `revision`, `step`, `tags`) and how it
    answers (`temperature`, `max_tokens`, `seed` and the like). A Strands Agents model is wrapped.
    """
    if name is None:
        name = _default_model()
    if isinstance(name, Model):
        return name.with_options(**options) if options else name
    if is_from_strands(name) and hasattr(name, "stream"):
        from evalray.models.providers.strands import StrandsModel

        return StrandsModel(name, **options)
    if not isinstance(name, str):
        raise UsageError(f'The model is a {type(name).__qualname__}. Give a name such as "openai/NAME".')
    name = name.strip()
    if _BEDROCK_ID.fullmatch(name):
        name = f"bedrock/{name}"
    provider, _, rest = name.partition("/")
    if not rest or not (build := _provider(provider)):
        raise UsageError(_misnamed(name, provider, rest))
    if not isinstance(model := build(name, **options), Model):
        raise UsageError(
            f'The provider "{provider}" gave a {type(model).__qualname__}, not an evalray.Model.'
        )
    return model


def as_model(spec: object) -> Model:
    """As `get_model`, where a name may bring its options: `provider/name(key=value)`."""
    name, options = parse_call(spec) if isinstance(spec, str) else (spec, {})
    return get_model(name, **options)


@functools.cache
def _provider(name: str) -> Callable[..., object] | None:
    """It is imported on first use, so a run pays only for the providers it has."""
    return resolve(name, _BUILT_IN, "provider") if name in _BUILT_IN or name in provider_names() else None


def provider_names() -> list[str]:
    return sorted({*_BUILT_IN, *entry_points(group="evalray.providers").names})


def _served(name: str, **options: Any) -> object:
    return resolve_name(f"evalray.models.providers.{provider_of(name).client}")(name, **options)


def _default_model() -> str | Model:
    scope = current_scope.get()
    found: str | Model | None = (scope.model if scope else None) or read_variable("EVALRAY_MODEL")
    if not found:
        raise UsageError('No model is chosen. Give --model, set EVALRAY_MODEL or call get_model("openai/…").')
    return found


def _misnamed(name: str, provider: str, rest: str) -> str:
    if not provider or provider in provider_names():
        return f'The model {name!r} is not of the form provider/name, such as "openai/gpt-4o-mini".'
    cause = f"there is no provider {provider!r}" if rest else "it names no provider"
    return (
        f"Model {name!r}: {cause}. Providers: {', '.join(provider_names())}. "
        f"For a model on any OpenAI-compatible server, write {'openai/' + name!r}; "
        f"for weights to load here, {'hf/' + name!r}."
    )
