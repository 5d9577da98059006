"""What every model offers. A provider subclasses `Model` and writes `send`."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

from evalray.core.errors import ModelError, UsageError
from evalray.core.loops import on_loop, run_sync
from evalray.core.messages import Message, Reply
from evalray.core.plan import STEP, Tag
from evalray.core.scope import Endpoint, current_scope, note
from evalray.core.secrets import register_secret
from evalray.models.adaptation import AdaptingSender
from evalray.models.lifecycle import loaded
from evalray.models.likelihood import (
    Likelihood,
    LikelihoodReply,
    LikelihoodRequest,
    RollingRequest,
    Window,
    WindowRequest,
)
from evalray.models.list_prices import PRICE_CHOICES, list_prices
from evalray.models.options import ModelOptions, Settings, checked, given_settings, overlaid, overridden
from evalray.models.request import (
    CompletionRequest,
    Prompt,
    Request,
    TokenRequest,
    Tools,
    as_messages,
    as_tools,
)
from evalray.models.retry import ReplyT, RequestT, send_with_retries
from evalray.models.standalone import Standalone
from evalray.models.structured import ObjectT, Schema, json_schema, read_object
from evalray.models.tokens import Tokenization
from evalray.tracing.genai import chat_span, plain_span

Ability = Literal["complete", "loglikelihood", "loglikelihood_rolling"]
"""The methods of `Model` that only some providers have."""

_REASK = "That reply could not be used: {fault}. Answer again with only JSON that fits this schema: {schema}"
_HOOKS = {
    "complete": ("send_completion", "continue a raw prompt"),
    "loglikelihood": ("send_likelihood", "give log-likelihoods"),
    "loglikelihood_rolling": ("send_rolling", "give the log-likelihood of a whole text"),
}


class Model(ABC):
    """A model and its settings. It can be pickled, and used from any thread or event loop.

    A `cached_property` belongs to one process: it is left out of pickles and copies.
    """

    options_type: ClassVar[type[ModelOptions]] = ModelOptions
    is_local: ClassVar[bool] = False
    """It computes inside the actors, which then get GPUs and take such models in turn."""

    overrides: Mapping[str, Any] = {}
    """Settings that win even over those of a call. None stands for one that is never sent."""

    def __init__(self, name: str, **options: Any) -> None:
        self.name = name
        self._adopt(checked(self.options_type, name, options))

    @classmethod  # noqa: B027
    async def load(cls) -> Any:
        """Makes what all the provider's models share on one event loop, such as connections."""

    @classmethod  # noqa: B027
    async def release(cls, shared: Any) -> None:
        """Frees what `load` made. A process that is killed, as Ray's actors are, does not call it."""

    @classmethod
    def loaded(cls) -> Awaitable[Any]:
        """What `load` made on the running loop. The first call there loads it."""
        return loaded(cls)

    @abstractmethod
    async def send(self, request: Request) -> Reply:
        """Makes one request, with no retry. Raises one of `evalray.models.failures`."""

    async def send_completion(self, request: CompletionRequest) -> Reply:
        """As `send`, for `complete`. A provider that has the ability overrides it."""
        raise self._unable("complete")

    async def send_likelihood(self, request: LikelihoodRequest) -> LikelihoodReply:
        """As `send`, for `loglikelihood`: one likelihood for each continuation, in their order."""
        raise self._unable("loglikelihood")

    async def send_rolling(self, request: RollingRequest) -> LikelihoodReply:
        """As `send`, for `loglikelihood_rolling`: one likelihood."""
        raise self._unable("loglikelihood_rolling")

    async def tokenization(self) -> Tokenization | None:
        """None unless the provider takes tokens, through `send_tokens` and `send_windows`."""
        return None

    async def send_tokens(self, request: TokenRequest) -> Reply:
        raise self._unable("complete")

    async def send_windows(self, request: WindowRequest) -> LikelihoodReply:
        """One likelihood for each window, in their order."""
        raise self._unable("loglikelihood")

    def require(self, ability: Ability) -> None:
        """Raises UsageError if the provider lacks the ability. It makes no request."""
        hook, doing = _HOOKS[ability]
        if self.options.batch:
            raise UsageError(f"{self.name} cannot {doing} with batch=true, which is for chat. Leave it out.")
        if getattr(type(self), hook) is getattr(Model, hook):
            raise self._unable(ability)

    async def probe(self, ability: Ability) -> None:  # noqa: B027
        """Raises UsageError if the server lacks the ability. Each actor calls it before its first case."""

    def check(self) -> None:  # noqa: B027
        """Raises UsageError for what is plainly wrong before a run. It makes no request."""

    def placed(self, has_gpu: Callable[[], bool]) -> Self:
        """The model as a run fingerprints and uses it. `has_gpu` says whether its actors will have one."""
        return self

    @property
    def url(self) -> str:
        """Where the model is served, fit to be shown."""
        return ""

    @property
    def has_batches(self) -> bool:
        """Whether `send` obeys the option `batch`."""
        return False

    @property
    def weights(self) -> str:
        """Equal for local models that load the same."""
        return self.name

    @property
    def label(self) -> str:
        """The model's name in results."""
        return self.options.label or self.name

    @property
    def tags(self) -> dict[str, Tag]:
        """With its step among them. They are no part of its identity."""
        step = {} if self.options.step is None else {STEP: self.options.step}
        return {**(self.options.tags or {}), **step}

    @cached_property
    def endpoint(self) -> Endpoint:
        """Its limits and prices are the options of the same names."""
        given = self.options.model_dump(include={*Endpoint.__slots__})
        listed = list_prices(self.url, self.name.partition("/")[2], self.options.extra_body)
        return Endpoint(self.name, self.url, **given, listed=listed)

    def identity(self) -> dict[str, Any]:
        """What changes the answers, as JSON. The URL is not in it, so that a server may move."""
        settings = given_settings(self.options)
        return {"name": self.name, "revision": self.options.revision, "settings": settings}

    def former_identities(self) -> list[dict[str, Any]]:
        """Others under which an earlier evalray may have stored the same model's work."""
        return []

    def used_for(self, ability: Ability) -> Self:
        """The model for a task that calls `ability`. Its identity may cover how that is computed."""
        return self

    def with_options(self, **options: Any) -> Self:
        """A copy in which these of `get_model`'s options are changed."""
        changed = copy.copy(self)
        changed._adopt(checked(self.options_type, self.name, overlaid(dict(self.options), options)))
        return changed

    def overriding(self, settings: Mapping[str, Any]) -> Self:
        """A copy that has these among its `overrides`."""
        changed = copy.copy(self)
        changed._adopt(checked(self.options_type, self.name, overridden(dict(self.options), settings)))
        changed.overrides = {**self.overrides, **settings}
        return changed

    async def generate(
        self, prompt: Prompt, *, tools: Tools = (), schema: Schema | None = None, **settings: Any
    ) -> Reply:
        """The model's reply to a prompt or a conversation. Raises ModelError when retries cannot help."""
        request = Request(
            as_messages(prompt),
            as_tools(tools),
            None if schema is None else json_schema(schema),
            self._settings_for(settings),
        )
        span = chat_span(self.name, request.messages, request.tools, request.settings)
        route = (self.endpoint.url, getattr(self.options, "api", None))
        return await self._sent(request, AdaptingSender(self.name, route, self.send), span)

    def generate_sync(
        self, prompt: Prompt, *, tools: Tools = (), schema: Schema | None = None, **settings: Any
    ) -> Reply:
        """`generate`, for code that is not async."""
        scope = current_scope.get() or Standalone(self.name)
        return run_sync(self.generate(prompt, tools=tools, schema=schema, **settings), scope.loop)

    async def generate_object(
        self, prompt: Prompt, schema: type[ObjectT], reasks: int = 2, **settings: Any
    ) -> ObjectT:
        """The reply as an instance of `schema`. One that does not fit is sent back, `reasks` times."""
        if reasks < 0:
            raise UsageError(f"reasks is {reasks}. Give 0 or more.")
        messages = as_messages(prompt)
        for _ in range(reasks + 1):
            reply = await self.generate(messages, schema=schema, **settings)
            if reply.refusal:
                raise ModelError(f"{self.name} refused to answer: {reply.refusal!r:.300}")
            try:
                return read_object(reply, schema, messages)
            except ValueError as error:
                fault = str(error)
            reask = _REASK.format(fault=fault, schema=json.dumps(json_schema(schema)))
            # Some servers refuse an assistant message that is empty.
            messages += (Message("assistant", reply.text or "(no answer)"), Message("user", reask))
        raise ModelError(
            f"{self.name} gave no valid {schema.__name__}, with {reasks} re-asks: {fault}. "
            f"Its last reply was {reply.text!r:.300}"
        )

    async def complete(self, prompt: str, **settings: Any) -> Reply:
        """What the model writes after `prompt`, with no chat template. It ends before any text in `stop`."""
        request = CompletionRequest(prompt, self._settings_for(settings))
        span = chat_span(self.name, [Message("user", prompt)], (), request.settings)
        return await self._sent(request, self.send_completion, span)

    async def loglikelihood(
        self, context: str, continuations: Sequence[str], *, apart: bool = False
    ) -> list[Likelihood]:
        """How likely each continuation is after `context`. White space that ends the context joins them.

        With `apart`, a server that is sent text rejects a continuation that changes the context's tokens.
        """
        if isinstance(continuations, str) or not continuations or not all(continuations):
            raise UsageError(f"continuations is {continuations!r:.80}. Give a list of texts, none empty.")
        request = LikelihoodRequest(context, tuple(continuations), apart)
        return await self._measured(request, self.send_likelihood)

    async def loglikelihood_rolling(self, text: str) -> Likelihood:
        """How likely the whole text is, with no context before it."""
        if not text:
            raise UsageError("The text is empty, so it has no likelihood. Leave it out.")
        return (await self._measured(RollingRequest(text), self.send_rolling))[0]

    async def complete_tokens(self, prompt: Sequence[int], text: str, **settings: Any) -> Reply:
        """As `complete`, for a model that has a `tokenization`. The span shows `text` as the prompt."""
        request = TokenRequest(tuple(prompt), self._settings_for(settings))
        span = chat_span(self.name, [Message("user", text)], (), request.settings)
        return await self._sent(request, self.send_tokens, span)

    async def score_windows(self, windows: Sequence[Window]) -> list[Likelihood]:
        """As `loglikelihood`, for a model that has a `tokenization`."""
        return await self._measured(WindowRequest(tuple(windows)), self.send_windows)

    async def _measured(
        self, request: RequestT, send: Callable[[RequestT], Awaitable[LikelihoodReply]]
    ) -> list[Likelihood]:
        return list((await self._sent(request, send, plain_span(f"loglikelihood {self.name}"))).likelihoods)

    async def _sent(
        self,
        request: RequestT,
        send: Callable[[RequestT], Awaitable[ReplyT]],
        span: AbstractContextManager[Any],
    ) -> ReplyT:
        scope = current_scope.get() or Standalone(self.name)
        endpoint = self.endpoint
        if isinstance(request, Request) and (extra := request.settings.get("extra_body")):
            endpoint = self._priced_for(extra)
        if self.options.batch:
            if not isinstance(request, Request):
                raise UsageError(f"{self.name}: batch=true is for `generate` alone. Leave it out.")
            endpoint = endpoint.batched()
        with span as entered:
            reply = await on_loop(scope.loop, send_with_retries(scope, endpoint, request, send))
            entered.set_reply(reply)
        return reply

    def _priced_for(self, extra: Mapping[str, Any]) -> Endpoint:
        """A call's own `extra_body` may choose other prices than the model's."""
        endpoint = self.endpoint
        if any(name in extra for name in PRICE_CHOICES):
            endpoint = replace(endpoint, listed=list_prices(endpoint.url, self.name.partition("/")[2], extra))
        if endpoint.is_priced and ("tools" in extra or "web_search_options" in extra):
            note(f"The cost of {self.name} leaves out any fee for its provider's own tools, such as search.")
        return endpoint

    def _unable(self, ability: Ability) -> UsageError:
        return UsageError(
            f"{self.name} cannot {_HOOKS[ability][1]}. Use an hf/ model, or one on a server that has "
            "/v1/completions, such as vLLM."
        )

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return given_settings(self.options)

    def _settings_for(self, overrides: dict[str, Any]) -> dict[str, Any]:
        settings, scope = self._settings, current_scope.get()
        if overrides:
            settings = overlaid(settings, given_settings(checked(Settings, self.name, overrides)))
        if self.overrides:
            settings = overridden(settings, self.overrides)
        # One seed for every epoch would repeat one sample.
        return (
            {**settings, "seed": settings["seed"] + scope.epoch} if scope and "seed" in settings else settings
        )

    def _adopt(self, options: ModelOptions) -> None:
        if options.batch and not self.has_batches:
            raise UsageError(f"{self.name}: batch=true is for openai/ and anthropic/ models. Leave it out.")
        self.options = options
        if options.api_key:
            register_secret(options.api_key.get_secret_value().strip())

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._adopt(self.options)

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self._settings.items())
        return f"{type(self).__name__}({self.name!r}{settings})"
