"""Sends the models that a task names itself, as in `get_model("openai/gpt-4o")`, through our client."""

import copy
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, Token
from typing import Any

from inspect_ai import Task
from inspect_ai import model as inspect
from inspect_ai._util.registry import RegistryInfo
from inspect_ai.model import _model

from evalray.compat.inspect.provider import ClientAPI
from evalray.core.errors import UsageError
from evalray.core.overrides import override
from evalray.core.scope import active_runs, current_scope, note
from evalray.models.base import Model
from evalray.models.options import ModelOptions, Settings
from evalray.models.registry import get_model, provider_names

_ALIASES = {
    "grok/": "xai/",
    "openai/azure/": "azure/",
    "anthropic/bedrock/": "bedrock/",
}
_ANY_SERVER = "openai-api"
# Inspect reads these as another cloud, with credentials of its own.
_ELSEWHERE = (
    *("anthropic/vertex/", "anthropic/azure/", "google/vertex/", "mistral/azure/", "openai/bedrock/"),
)
_MAKES_NO_CALLS = ("mockllm", "none")
_CONNECTION = ModelOptions.model_fields.keys() - {*Settings.model_fields, "label", "step", "tags"}
_OF_WEIGHTS = ("device", "dtype", "batch_size", "revision")

_providers = functools.cache(provider_names)


class NamedModels:
    """Where it is in force, Inspect's models are ours. Elsewhere in the process Inspect works as ever."""

    def __init__(self, known: Iterable[Model] = ()) -> None:
        """`known` are the run's own models."""
        self._known = {model.name: model for model in reversed(list(known))}
        self._made: dict[str, Model] = {}

    def enter(self) -> Token[Any]:
        """For the rest of the current context, and the asyncio tasks that start from it."""
        _intercept()
        return _clients.set(self)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = self.enter()
        try:
            yield
        finally:
            _clients.reset(token)

    def __getstate__(self) -> list[Model]:
        return list(self._known.values())

    def __setstate__(self, known: list[Model]) -> None:
        """An actor imports the task's file as it unpickles what follows, and the file may name models."""
        self._known, self._made = {model.name: model for model in known}, {}
        self.enter()

    def api(self, name: str, base_url: str | None, api_key: str | None, **arguments: Any) -> ClientAPI | None:
        """None if we have no provider for it."""
        ours, options = _our_name(name, base_url)
        if ours is None:
            return None
        given = {"base_url": base_url, "api_key": api_key}
        if ours.startswith("hf/"):
            given |= {key: arguments.pop(key) for key in _OF_WEIGHTS if key in arguments}
        if arguments:
            note(f"The task gives {name} arguments that have no effect in evalray: {', '.join(arguments)}.")
        options |= {key: value for key, value in given.items() if value is not None}
        if (key := repr((ours, options))) not in self._made:
            self._made[key] = get_model(ours, **self._inherited(ours, options))
        return ClientAPI(self._made[key], name)

    def _inherited(self, name: str, options: dict[str, Any]) -> dict[str, Any]:
        """A model of the run with the same name lends its address, limits and prices, but no settings."""
        if (known := self._known.get(name)) is None:
            return options
        lent = {key: value for key, value in known.options if key in _CONNECTION or key in _OF_WEIGHTS}
        if options.keys() & {"base_url", "api_key", "api_key_env"}:
            lent["api_key"] = lent["api_key_env"] = None  # A key goes only where it was meant to.
        return lent | options


def _our_name(name: str, base_url: str | None) -> tuple[str | None, dict[str, Any]]:
    provider, _, rest = name.partition("/")
    if provider == _ANY_SERVER:
        service, _, served = rest.partition("/")
        prefix = service.upper().replace("-", "_")
        # Without an address it must not fall back on OpenAI's, so it is left to Inspect.
        if url := base_url or os.environ.get(f"{prefix}_BASE_URL"):
            return f"openai/{served}", {"base_url": url, "api_key_env": f"{prefix}_API_KEY"}
    for theirs, ours in _ALIASES.items():
        if name.startswith(theirs):
            return ours + name.removeprefix(theirs), {}
    return (name if provider in _providers() and not name.startswith(_ELSEWHERE) else None), {}


_clients: ContextVar[NamedModels | None] = ContextVar("evalray_inspect_clients", default=None)


def adopted(model: inspect.Model) -> inspect.Model:
    """A model that was made outside `NamedModels`, such as one in a `Task` that is given to `evaluate`."""
    clients, api, name = _clients.get(), model.api, str(model)
    if clients is None or isinstance(api, ClientAPI) or name.partition("/")[0] in _MAKES_NO_CALLS:
        return model
    ours = clients.api(name, model.explicit_base_url, api.initial_api_key, **model.model_args)
    if ours is None:
        _warn_of_bypass(name)
        return model
    model = copy.copy(model)
    model.api = ours
    return model


def with_our_models(task: Task, roles: Mapping[str, inspect.Model]) -> Task:
    """A copy in which `roles` replace the task's own, and all its other models are `adopted`."""
    task = copy.copy(task)
    task.model = task.model and adopted(task.model)
    own = {
        role: list(map(adopted, each)) if isinstance(each, list) else adopted(each)
        for role, each in (task.model_roles or {}).items()
    }
    task.model_roles = {**own, **roles} or None
    return task


def _warn_of_bypass(name: str) -> None:
    cause = f"The task uses {name}, for which evalray has no provider"
    cure = "If the task takes a role or an argument for that model, give it one of evalray's."
    if any(active_runs.values()):
        reason = f"{cause}, so the budget could not hold. {cure} Or run without a budget."
        if scope := current_scope.get():
            scope.loop.call_soon_threadsafe(scope.stop_run, reason, "usage")
        raise UsageError(reason)
    note(f"{cause}. Inspect calls it, and its tokens are not counted unless evalray knows its API. {cure}")


class _Memo(dict[str, inspect.Model]):
    """Inspect's memo of models, which neither gives nor gets one within `NamedModels`."""

    def get(self, key: str, default: Any = None) -> Any:
        return default if _clients.get() else super().get(key, default)

    def __setitem__(self, key: str, model: inspect.Model) -> None:
        if not _clients.get():
            super().__setitem__(key, model)


@functools.cache
def _intercept() -> None:
    """It stays for the process, since several runs may overlap, and does nothing outside `NamedModels`."""
    find, generate = _model.registry_find, inspect.Model.generate

    def find_provider(matches: Callable[[RegistryInfo], bool]) -> list[Any]:
        if clients := _clients.get():
            for provider in (*_providers(), "grok", _ANY_SERVER):
                if matches(RegistryInfo(type="modelapi", name=provider)):
                    return [functools.partial(make_api, clients, provider, matches)]
        return list(find(matches))

    def make_api(clients: NamedModels, provider: str, matches: Any, /, **given: Any) -> Any:
        arguments = {key: value for key, value in given.items() if key not in ("model_name", "config")}
        if api := clients.api(f"{provider}/{given['model_name']}", **arguments):
            return api
        theirs: Any = find(matches)[0]
        return theirs(**given)

    @functools.wraps(generate)
    async def generate_by_us(self: inspect.Model, *arguments: Any, **keywords: Any) -> inspect.ModelOutput:
        return await generate(adopted(self), *arguments, **keywords)

    forever = ExitStack()
    override(forever, _model, registry_find=find_provider, _models=_Memo(_model._models))
    override(forever, inspect.Model, generate=generate_by_us)
