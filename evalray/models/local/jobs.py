"""Each kind of request as a job for the batcher."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from evalray.core.errors import Objection
from evalray.core.messages import Reply, Usage
from evalray.models.failures import Rejected
from evalray.models.likelihood import (
    Likelihood,
    LikelihoodRequest,
    RollingRequest,
    Window,
    WindowRequest,
    likelihood_reply,
)
from evalray.models.local import continuous, generation, likelihood
from evalray.models.local.batch import Batch, QueuedCall, TokenJob
from evalray.models.local.chat import encode_chat, read_draft
from evalray.models.local.draft import Draft
from evalray.models.local.options import LocalOptions
from evalray.models.local.prefixes import KeptPrefix
from evalray.models.local.runtime import Runtime
from evalray.models.request import CompletionRequest, Request, TokenRequest
from evalray.models.tokens import added_opening, encode_prompt
from evalray.models.windows import encode_choices, encode_rolling, total

if TYPE_CHECKING:
    from evalray.models.local.vllm_runtime import VllmRuntime

_USUAL_MAX_TOKENS = 1024
# Prompts that have this many first tokens in common are taken to have the same examples.
_OPENING_TOKENS = 64


@dataclass(frozen=True)
class Writing:
    draft: Draft
    read: Callable[[Draft], Reply]
    truncated: bool


@dataclass(frozen=True)
class _Measuring:
    windows: Sequence[Window]
    is_rolling: bool


def prepare(
    runtime: "Runtime | VllmRuntime",
    request: Request | CompletionRequest | TokenRequest | LikelihoodRequest | RollingRequest | WindowRequest,
    options: LocalOptions,
) -> TokenJob:
    tokenizer, length = runtime.tokenizer, options.max_length or runtime.max_length
    window = min(length, runtime.max_window)
    if isinstance(request, LikelihoodRequest):
        windows = encode_choices(tokenizer, window, request.context, request.continuations)
        return _measuring(_Measuring(windows, is_rolling=False))
    if isinstance(request, RollingRequest):
        return _measuring(_Measuring(encode_rolling(tokenizer, window, request.text), True))
    if isinstance(request, WindowRequest):
        return _measuring(_Measuring(request.windows, is_rolling=False))
    read: Callable[[Draft], Reply]
    if isinstance(request, Request):
        prompt, read = encode_chat(tokenizer, request), partial(read_draft, tokenizer, request)
    elif isinstance(request, TokenRequest):
        prompt, read = list(request.prompt), partial(_read_tokens, tokenizer)
    else:
        prompt = encode_prompt(tokenizer, request.prompt, added_opening(tokenizer))
        read = _read_raw
    kept, max_tokens = _fitted(
        prompt, request.settings, length, options.truncate and not isinstance(request, TokenRequest)
    )
    settings = {**request.settings.get("extra_body", {}), **request.settings, "max_tokens": max_tokens}
    writing = Writing(Draft(tokenizer, kept, settings, runtime.end_tokens), read, len(kept) < len(prompt))
    tokens = len(kept) + max_tokens
    if isinstance(runtime, Runtime) and tokens <= runtime.longest_maskable:
        return TokenJob(_write_continuously, writing, -len(kept), tokens, tuple(kept[:_OPENING_TOKENS]))
    return TokenJob(_write, writing, -len(kept), tokens)


def _read_raw(draft: Draft) -> Reply:
    return Reply(draft.text())


def _read_tokens(tokenizer: Any, draft: Draft) -> Reply:
    return Reply(tokenizer.decode(draft.tokens, skip_special_tokens=True))


def _fitted(
    prompt: list[int], settings: Mapping[str, Any], length: int, truncate: bool
) -> tuple[list[int], int]:
    """The prompt and the longest reply that fit the context together."""
    if not prompt:
        raise Rejected("the prompt is empty. Give some text to go on from.")
    max_tokens = settings.get("max_tokens", _USUAL_MAX_TOKENS)
    if truncate:
        prompt = prompt[-(length - min(max_tokens, length // 2)) :]
    if len(prompt) >= length:
        cause = f"the prompt has {len(prompt):,} tokens, and the model's context holds {length:,}"
        raise Rejected(
            f"{cause} with the reply. Shorten it, or give the model `truncate: true` to cut its start.",
            Objection("too_long", cause),
        )
    return prompt, min(max_tokens, length - len(prompt))


def _write(runtime: Runtime, batch: Batch) -> None:
    calls = _by_draft(batch.calls)
    for draft in generation.generate(runtime.model, list(calls), lambda draft: not calls[draft].is_over):
        finish_writing(calls[draft])


def _write_continuously(runtime: Runtime, batch: Batch) -> None:
    calls: dict[Draft, QueuedCall] = {}
    first = [batch.calls]

    def refill() -> list[Draft]:
        joining = _by_draft(first.pop() if first else batch.refill())
        calls.update(joining)
        return list(joining)

    def wanted(draft: Draft) -> bool:
        return not calls[draft].is_over

    for draft in continuous.generate(runtime.model, refill, wanted, batch.room, _kept(runtime, batch)):
        finish_writing(calls.pop(draft))


def _by_draft(calls: Sequence[QueuedCall]) -> dict[Draft, QueuedCall]:
    for call in calls:
        call.job.item.draft.restart()
    return {call.job.item.draft: call for call in calls}


def _kept(runtime: Runtime, batch: Batch) -> KeptPrefix:
    return KeptPrefix() if batch.is_isolated else runtime.kept


def finish_writing(call: QueuedCall) -> None:
    """Answers a call whose draft has ended."""
    writing: Writing = call.job.item
    draft = writing.draft
    try:
        reply = writing.read(draft)
    except ValueError as error:
        call.fail(Rejected(f"its reply does not fit its own response template: {error}"))
        return
    reason = "length" if writing.truncated else draft.finish_reason
    if reply.tool_calls and reason == "stop":
        reason = "tool_calls"
    call.answer(replace(reply, finish_reason=reason, usage=Usage(len(draft.prompt), len(draft.tokens))))


def _measuring(item: _Measuring) -> TokenJob:
    # In the order of their tokens, requests with the same examples are neighbours.
    return TokenJob(_measure, item, item.windows[0].inputs, _tokens_read(item))


def _tokens_read(item: _Measuring) -> int:
    """A context counts once, as it is computed once."""
    first = item.windows[0]
    context = 0 if item.is_rolling else len(first.inputs) + 1 - len(first.targets)
    return context + sum(len(window.targets) for window in item.windows)


def _measure(runtime: Runtime, batch: Batch) -> None:
    calls = batch.calls
    scores = likelihood.score(runtime.model, [call.job.item.windows for call in calls], _kept(runtime, batch))
    for call, parts in zip(calls, scores, strict=True):
        finish_measuring(call, parts)


def finish_measuring(call: QueuedCall, parts: list[Likelihood]) -> None:
    """Answers a call with the likelihood of each of its windows."""
    found = [total(parts)] if call.job.item.is_rolling else parts
    call.answer(likelihood_reply(found, Usage(call.job.tokens)))
