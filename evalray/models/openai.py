"""`openai/…`: chat completions from OpenAI, or from any server that speaks its protocol."""

import json
import os
from functools import cached_property, lru_cache
from typing import Any

from yarl import URL

from evalray.core.errors import UsageError
from evalray.core.messages import Reply
from evalray.core.secrets import redact, register_secret
from evalray.models.completions import CompletionsModel
from evalray.models.failures import Fatal
from evalray.models.http import post, shown
from evalray.models.openai_errors import read_failure
from evalray.models.openai_wire import read_reply, request_body
from evalray.models.options import Options
from evalray.models.request import Request

_HOSTED = "https://api.openai.com/v1"
_ROUTE = "/chat/completions"

_encode = json.JSONEncoder(separators=(",", ":")).encode


class OpenAIModel(CompletionsModel):
    """The base URL travels with the model. A key from the environment is read where it is used."""

    def __init__(self, name: str, **options: Any) -> None:
        options["base_url"] = options.get("base_url") or _url_from_environment()
        super().__init__(name, **options)

    @property
    def url(self) -> str:
        return shown(self._route).removesuffix(_ROUTE)

    def check(self) -> None:
        if fault := self._key_fault():
            raise UsageError(f"{self.name}: {fault}")

    async def send(self, request: Request) -> Reply:
        # OpenAI's reasoning models refuse the old name, and many other servers ignore the new one.
        max_tokens_name = "max_completion_tokens" if self._is_hosted else "max_tokens"
        body = _encode(request_body(self.name.partition("/")[2], request, max_tokens_name)).encode()
        response = await post(self._route, self._headers, body, self._options.request_timeout)
        if response.status < 300 and (reply := read_reply(response.body)):
            return reply
        raise read_failure(response, self.url, self._key(), self._key_source)

    async def post_completions(self, body: dict[str, Any]) -> bytes:
        route = self._route.with_path(self._route.path.removesuffix(_ROUTE) + "/completions")
        sent = _encode({"model": self.name.partition("/")[2], **body}).encode()
        response = await post(
            route.with_query(self._route.query), self._headers, sent, self._options.request_timeout
        )
        if response.status < 300:
            return response.body
        raise read_failure(response, f"{self.url}/completions", self._key(), self._key_source)

    def _adopt(self, options: Options) -> None:
        super()._adopt(options)
        if options.base_url:
            _route_under(options.base_url)

    @cached_property
    def _route(self) -> URL:
        return _route_under(self._options.base_url or _url_from_environment() or _HOSTED)

    @property
    def _is_hosted(self) -> bool:
        return (self._route.host or "").endswith((".openai.com", ".openai.azure.com"))

    @cached_property
    def _headers(self) -> dict[str, str]:
        if fault := self._key_fault():
            raise Fatal(fault, "usage")
        headers = {"Content-Type": "application/json"}
        # A user and password in the URL take the place of the key.
        if (key := self._key()) and self._route.user is None and self._route.password is None:
            register_secret(key)
            headers["Authorization"] = f"Bearer {key}"
        return headers

    @property
    def _key_source(self) -> str:
        return "api_key" if self._options.api_key else self._options.api_key_env or "OPENAI_API_KEY"

    def _key(self) -> str:
        given = self._options.api_key
        return (given.get_secret_value() if given else os.environ.get(self._key_source, "")).strip()

    def _key_fault(self) -> str | None:
        key, source = self._key(), self._key_source
        if not (key.isascii() and key.isprintable()):
            return f"{source} holds a character that no key has, such as a line break. Copy it again."
        if not key and self._options.api_key_env:
            return "the variable that api_key_env names is not set. Set it to the key."
        if not key and self._is_hosted:
            return f"there is no key. Set {source}, or OPENAI_BASE_URL for a server of your own."
        return None


def _url_from_environment() -> str | None:
    return os.environ.get("OPENAI_BASE_URL", "").strip() or None


@lru_cache(maxsize=256)
def _route_under(base_url: str) -> URL:
    try:
        url = URL(base_url.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        place = redact(base_url).rpartition("@")[2].partition("?")[0]
        raise UsageError(
            f"The base URL {place!r} is not an HTTP address. "
            "Give base_url or OPENAI_BASE_URL in the form http://localhost:8000/v1."
        )
    return url.with_path(url.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE).with_query(url.query)
