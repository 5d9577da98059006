"""What a server means by a response that is no answer."""

import json
import re
from typing import Any

from evalray.core.errors import Objection
from evalray.core.secrets import redact
from evalray.models.failures import Denied, Fatal, Lost, Rejected, RequestFailed, Throttled, Transient
from evalray.models.providers.endings import reported_error
from evalray.models.providers.http import Response, retry_after

# A server that asks for a longer wait has a daily allowance that is used up.
_LONGEST_THROTTLE = 3600.0
_LONGEST_QUOTE = 500

_SPENT = re.compile(r"insufficient_quota|billing_|credit_balance_exhausted|spend_limit_(exceeded|reached)")
# Anthropic and Bedrock may give no code for it.
_SPENT_IN_WORDS = re.compile(
    r"credit balance is too low|reached your specified .*usage limits|many tokens per day"
)
_DAILY_QUOTA = re.compile(r'"quotaId": "[^"]*PerDay')
_RETRY_DELAY = re.compile(r'"retryDelay": "(\d+(?:\.\d+)?)s"')
_BAD_KEY = re.compile(r"invalid_api_key|api key not valid|pass a valid api key", re.IGNORECASE)
_NO_MODEL = re.compile(
    r"model_not_found|invalid[ _]model\b(?! (?:output|response))|not a valid model", re.IGNORECASE
)
_FLAGGED = re.compile(r"moderation|flagged|content_policy|content_filter", re.IGNORECASE)
_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum (context|model|prompt) length|input length"
    r"|(prompt|input) is too long|exceeds? (the )?(available )?context (limit|size|window)",
    re.IGNORECASE,
)
_FILTER_CODE = re.compile(r"invalid_prompt|content_policy_violation|content_filter|(bio|cyber)_policy")
_TOO_LARGE = re.compile(r"request too large", re.IGNORECASE)
_FAILED = {
    400: re.compile(r"invalid_prompt|context_length_exceeded|data_residency_mismatch|.*(image|_policy).*"),
    429: re.compile(r"rate_limit_exceeded|insufficient_quota"),
    500: re.compile(r"server_error|vector_store_timeout"),
}


def read_failure(response: Response, url: str, key: str, key_source: str) -> RequestFailed:
    text = response.body.decode(errors="replace")
    body = _parsed(text)
    error = _error_object(body)
    passing = Lost if response.status < 300 and _has_output(body) else Transient
    message = str(error.get("message") or error.get("detail") or text) + _upstream_words(error)
    # Anthropic's exact code is in here, and Google's quota and wait.
    details = json.dumps(error.get("details"))
    codes = f"{error.get('type')} {error.get('code')} {details}"
    status = response.status
    if status < 300:
        # Gateways that have already sent a 200 put the real status in the body.
        status = _status_meant(error.get("code"))
        if not status:
            return passing(f"the response is not a chat completion: {quoted(message, key)}")
    source = "an error in the stream" if response.in_stream else f"HTTP {status}"
    said = f"{source}: {quoted(message, key)}"
    words = f"{codes} {message}"
    wait = retry_after(response.headers)
    if wait is None and (delay := _RETRY_DELAY.search(details)):
        wait = float(delay[1])
    spent = _SPENT.search(codes) or _DAILY_QUOTA.search(details) or _SPENT_IN_WORDS.search(message)
    advice = response.headers.get("x-should-retry")

    if status < 400:
        target = quoted(response.headers.get("location", ""), key)
        return Fatal(f"{url} redirects to {target}. Give the final address as the base URL.", "usage")
    if status == 402 or spent or (status == 429 and (wait or 0) > _LONGEST_THROTTLE):
        return Fatal(f"the quota is spent ({said}). Run again once there is more.", "unfinished")
    if status == 429:
        return Rejected(said) if _TOO_LARGE.search(message) else Throttled(said, wait)
    if advice == "true" or (advice != "false" and (status in (408, 409) or status >= 500)):
        return passing(said, wait)
    if status == 401 or (status == 403 and not _FLAGGED.search(words)) or _BAD_KEY.search(words):
        cause = f"{url} refused access ({said}). {'Check' if key else 'Set'} {key_source}."
        return Denied(cause, said) if status == 403 else Fatal(cause, "usage")
    if status in (404, 405) or _NO_MODEL.search(words):
        way_out = "Check the model's name, and the base URL, which usually ends in /v1."
        return Fatal(f"{url} does not serve this model ({said}). {way_out}", "usage")
    if _TOO_LONG.search(words):
        return Rejected(said, Objection("too_long", _without_keys(message, key)))
    if _FILTER_CODE.search(codes) or ("invalid_request_error" in codes and "blocked" in message):
        return Rejected(said, Objection("filtered", _without_keys(message, key)))
    return Rejected(said)


def _status_meant(code: Any) -> int:
    """0 if the code does not say. A failed response of the Responses API has a word for it."""
    if code in range(400, 600):
        return int(code)
    return next((status for status, words in _FAILED.items() if words.fullmatch(str(code))), 0)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return {}


def _has_output(body: Any) -> bool:
    """Whether the model had begun to answer, in any of the protocols, so that the request may be billed."""
    return isinstance(body, dict) and any(map(body.get, ("choices", "output", "content")))


def _error_object(found: Any) -> dict[str, Any]:
    """Servers put it under "error" or at the top, in a list or not, or give only its message."""
    if isinstance(found, list) and found:
        found = found[0]
    if isinstance(found, dict):
        found = reported_error(found) or found
    return found if isinstance(found, dict) else {"message": found}


def _upstream_words(error: dict[str, Any]) -> str:
    """OpenRouter says only "Provider returned error", and keeps the provider's own response apart."""
    metadata = error.get("metadata")
    if not isinstance(metadata, dict) or not (raw := metadata.get("raw")):
        return ""
    text = raw if isinstance(raw, str) else json.dumps(raw)
    said = _error_object(_parsed(text)).get("message") or text
    return f" ({metadata.get('provider_name') or 'the provider'}: {said})"


def _without_keys(text: str, key: str) -> str:
    """Servers echo keys, also those too short to be registered."""
    text = redact(text)
    return re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[redacted]", text) if key else text


def quoted(text: str, key: str) -> str:
    """A server's words as one safe line."""
    line = " ".join(_without_keys(text, key).split())
    return repr(line[:_LONGEST_QUOTE] + "…" * (len(line) > _LONGEST_QUOTE))
