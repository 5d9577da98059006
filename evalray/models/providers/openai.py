"""OpenAI, and any provider or server that speaks its chat completions or its Responses API."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

from yarl import URL

from evalray.core.identity import stored_as
from evalray.core.messages import Reply
from evalray.core.scope import note
from evalray.models.adaptation import can_do_without
from evalray.models.failures import Fatal, Rejected
from evalray.models.options import ModelOptions
from evalray.models.providers import ollama, openai_wire, responses_wire
from evalray.models.providers.http import Response, StreamReader, post
from evalray.models.providers.services import NEW_MAX_TOKENS, PROVIDERS
from evalray.models.providers.streaming import StreamingModel
from evalray.models.providers.streams import ChatStream, ResponseStream, Stream
from evalray.models.request import Request

if TYPE_CHECKING:
    from evalray.models.batches.service import Service

_encode = json.JSONEncoder(separators=(",", ":")).encode

_HAVE_BOTH = (".openai.com", *PROVIDERS["azure"].domains)
_WRONG_API = re.compile(
    r"does not serve this model|v1/responses|not supported with the responses api"
    r"|operation (does not work with the specified model|is unsupported)|'model not supported",
    re.IGNORECASE,
)

_refused: set[tuple[str, str, str, bool]] = set()
"""The address, model, protocol and use of tools for which the other protocol had to answer."""


@dataclass(frozen=True)
class Protocol:
    name: str
    route: str
    body: Callable[[str, Request, Mapping[str, str]], dict[str, Any]]
    """From the served model's name, the request, and the settings that the provider has renamed."""
    read: Callable[[bytes], Reply | None]
    stream: type[Stream]


CHAT = Protocol("chat", "/chat/completions", openai_wire.request_body, openai_wire.read_reply, ChatStream)
RESPONSES = Protocol(
    "responses", "/responses", responses_wire.request_body, responses_wire.read_reply, ResponseStream
)
PROTOCOLS = {each.name: each for each in (CHAT, RESPONSES)}
_OTHER = {"chat": RESPONSES, "responses": CHAT}


class ChatOptions(ModelOptions):
    api: Literal["chat", "responses"] | None = None


@stored_as("ChatModel")
class ChatModel(StreamingModel):
    """For a provider that takes conversations, and no raw prompts."""

    options_type = ChatOptions
    options: ChatOptions
    _ROUTE = ("/chat", "/completions", "/responses")

    def identity(self) -> dict[str, Any]:
        # The automatic choice is left out, so that runs from before there was a choice resume.
        return super().identity() | self.options.model_dump(include={"api"}, exclude_none=True)

    async def send(self, request: Request) -> Reply:
        protocol = self.protocol_for(request)
        try:
            return await self._send_by(protocol, request)
        except (Rejected, Fatal) as failure:
            if not (self._chooses_api and _WRONG_API.search(str(failure))):
                raise
        # Some models have only one of the two, and a deployment's name does not say which.
        reply = await self._send_by(_OTHER[protocol.name], request)
        if protocol is RESPONSES:
            note(f"{self.name} was refused by the Responses API, so it is asked through chat completions.")
        _refused.discard(self._use_of(_OTHER[protocol.name], request))
        _refused.add(self._use_of(protocol, request))
        return reply

    @property
    def has_responses(self) -> bool:
        """Whether a request that needs the Responses API gets it."""
        return self.options.api == "responses" or self._chooses_api

    def protocol_for(self, request: Request) -> Protocol:
        """Where both are served, chat takes only the requests that would lose something in Responses."""
        if not self._chooses_api:
            return PROTOCOLS[self.options.api or "chat"]
        suits_chat = responses_wire.lacks(request) and not responses_wire.is_needed(request)
        best = CHAT if suits_chat else RESPONSES
        return _OTHER[best.name] if _refused and self._use_of(best, request) in _refused else best

    def body_for(self, protocol: Protocol, request: Request) -> dict[str, Any]:
        """What the protocol has no place for is refused, for `AdaptingSender` to amend, or gets a warning."""
        body = protocol.body(self._served_name, request, self._renamed)
        if protocol is RESPONSES and (lacking := responses_wire.lacks(request)):
            if amendable := [name for name in lacking if can_do_without(request, name)]:
                raise Rejected(" ".join(f"Unsupported parameter: {name}." for name in amendable))
            note(
                f"{self.name} is asked through the Responses API, which has no place for: "
                f"{', '.join(lacking)}. The requests go without, which may change the answers."
            )
        return body

    async def _send_by(self, protocol: Protocol, request: Request) -> Reply:
        post, read = partial(self._post, self._urls[protocol.name]), partial(self._read, protocol, request)
        if self.options.batch:
            return read(await self._batched(protocol.route, self.body_for(protocol, request)))
        return await self._ask(request, self.body_for(protocol, request), post, protocol.stream, read)

    def _read(self, protocol: Protocol, request: Request, response: Response) -> Reply:
        if response.status < 300 and (reply := protocol.read(response.body)):
            if self._is_ollama:
                ollama.warn_if_cut(self.name, request, reply)
            return reply
        raise self._failure(response)

    def _use_of(self, protocol: Protocol, request: Request) -> tuple[str, str, str, bool]:
        return self.url, self.name, protocol.name, bool(request.tools)

    async def _post(self, url: URL, body: Mapping[str, Any], reader: StreamReader | None = None) -> Response:
        session, seconds = await self.loaded(), self.options.request_timeout
        return await post(session, url, self._headers, _encode(body).encode(), seconds, reader=reader)

    def _url_of(self, route: str) -> URL:
        return self._base.with_path(self._base.path.rstrip("/") + route).with_query(self._base.query)

    @cached_property
    def batch_service(self) -> "Service":
        from evalray.models.batches.openai import OpenAIBatches

        return self._service(OpenAIBatches, self._headers)

    @cached_property
    def _urls(self) -> dict[str, URL]:
        return {name: self._url_of(protocol.route) for name, protocol in PROTOCOLS.items()}

    @cached_property
    def _chooses_api(self) -> bool:
        """Azure's older addresses, which name a deployment, have chat alone."""
        has_both = (self._base.host or "").endswith(_HAVE_BOTH) and self._base.path.endswith("/v1")
        return has_both and not self.options.api

    @cached_property
    def _is_ollama(self) -> bool:
        return self.name.startswith("ollama/") or self._base.port == ollama.PORT

    @cached_property
    def _renamed(self) -> Mapping[str, str]:
        at_openai = (self._base.host or "").endswith((".openai.com", ".openai.azure.com"))
        return NEW_MAX_TOKENS if at_openai else self._provider.renamed

    @cached_property
    def _headers(self) -> dict[str, str]:
        key = self._key_to_send()
        return {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
