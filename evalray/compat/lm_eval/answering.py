"""Answers one document's requests as lm-eval's HFLM would. It does not import lm-eval.

A request is `{"type": …, "arguments": […], "repeats": 1}`, from an `Instance`:

| `type` | `arguments` | A response |
|---|---|---|
| `loglikelihood` | context, continuation | `[logprob, is_greedy]` |
| `loglikelihood_rolling` | text | `logprob` |
| `generate_until` | context, the task's `generation_kwargs` as they are | text |

A context is text, or with the chat template a list of messages. `require` refuses a model with no call,
and `probe` after trial requests, so that a run need not start to find out.
"""

import asyncio
import json
import sys
import zlib
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from evalray.compat.lm_eval.decoding import cut_at, lacking_in, settings_of, unsupported
from evalray.compat.lm_eval.encoding import (
    Context,
    choice_windows,
    is_continued,
    prompt_tokens,
    render,
    text_windows,
)
from evalray.core.errors import ModelError, UsageError
from evalray.core.messages import Reply
from evalray.models.base import Ability, Model
from evalray.models.failures import Rejected
from evalray.models.options import Settings, checked, given_settings, overlaid
from evalray.models.providers.completions import OpenAIModel
from evalray.models.providers.tokenizers import GIVE_TOKENIZER
from evalray.models.tokens import Tokenization

_ABILITIES: dict[str, Ability] = {
    "multiple_choice": "loglikelihood",
    "loglikelihood": "loglikelihood",
    "loglikelihood_rolling": "loglikelihood_rolling",
    "generate_until": "complete",
}
_SEED = 1234
# OpenAI takes no more. The reply is cut at the rest afterwards.
_MOST_STOPS = 4
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}

_T = TypeVar("_T")


@dataclass(frozen=True)
class Answers:
    responses: list[list[Any]]
    """For each request, a response for each repeat, as in `Instance.resps`."""
    finish_reason: str
    """`length` if a context or a reply was cut to fit, and else as a rule `stop`."""


def require(model: Model, output_type: str, *, chat: bool) -> None:
    """Raises UsageError if the provider cannot answer such a task. It makes no request."""
    ability = _ABILITIES[output_type]
    if ability == "complete" and chat:
        return
    try:
        model.require(ability)
    except UsageError as error:
        raise UsageError(f"{error}{_or_chat(ability)}") from None


async def probe(
    model: Model,
    output_type: str,
    *,
    chat: bool,
    gen_prefix: bool = False,
    generation_kwargs: Mapping[str, Any] | None = None,
) -> None:
    """Raises UsageError if the model or its server cannot answer such a task. It loads no weights."""
    require(model, output_type, chat=chat)
    ability = _ABILITIES[output_type]
    if not (ability == "complete" and chat):
        try:
            await model.probe(ability)
        except UsageError as error:
            raise UsageError(f"{error}{_or_chat(ability)}") from None
    if isinstance(model, OpenAIModel) and not await model.probe_tokenizer():
        return  # A case meets the same failure, and the run's own rules then wait for the server or stop.
    tokens = await model.tokenization()
    try:
        _check(model, tokens, ability, chat, chat and gen_prefix)
        if ability == "complete":
            _settings(model, tokens, generation_kwargs or {}, {})
    except Rejected as failure:
        raise UsageError(f"{model.name}: {failure}") from None


async def answer(model: Model, requests: Sequence[Mapping[str, Any]], **settings: Any) -> Answers:
    """`settings`, and then the model's own, win over the task's. Raises ModelError if it cannot be done."""
    tokens = await model.tokenization()
    # The choices after one context go in one call, which reads the context once.
    calls: dict[str | int, list[int]] = {}
    for number, request in enumerate(requests):
        is_choice = request["type"] == "loglikelihood"
        calls.setdefault(json.dumps(request["arguments"][0]) if is_choice else number, []).append(number)
    try:
        for request in requests:
            context = request["arguments"][0]
            _check(
                model,
                tokens,
                _ABILITIES[request["type"]],
                not isinstance(context, str),
                is_continued(context),
            )
        found = await _all(
            _call(model, tokens, [requests[n] for n in each], settings) for each in calls.values()
        )
    except Rejected as failure:
        raise ModelError(f"{model.name}: {failure}") from None
    by_number = {
        number: responses
        for numbers, answers in zip(calls.values(), found, strict=True)
        for number, responses in zip(numbers, answers.responses, strict=True)
    }
    return Answers(
        [by_number[n] for n in range(len(requests))], _ending(each.finish_reason for each in found)
    )


async def exact_prompt(model: Model, context: Context) -> Context:
    """The context as the model reads it. Messages stay so where only the server has the template."""
    tokens = await model.tokenization()
    try:
        return _rendered(model, tokens, context) if tokens else context
    except Rejected as failure:
        raise ModelError(f"{model.name}: {failure}") from None


def _check(model: Model, tokens: Tokenization | None, ability: Ability, chat: bool, continued: bool) -> None:
    is_served = isinstance(model, OpenAIModel)
    if tokens:
        if chat and not tokens.tokenizer.chat_template:
            raise Rejected("it has no chat template. Leave out --apply-chat-template.")
    elif chat and ability != "complete":
        way_out = GIVE_TOKENIZER if is_served else "Leave out --apply-chat-template."
        raise Rejected(f"likelihoods after a chat template need the model's tokenizer. {way_out}")
    elif is_served and ability == "loglikelihood_rolling":
        raise Rejected(f"lm-eval scores a whole text in windows of tokens. {GIVE_TOKENIZER}")
    elif continued and not (_is_anthropic(model) or _is_vllm(model)):
        raise Rejected(
            "the task begins the assistant's reply (gen_prefix), which this API cannot continue. "
            + (GIVE_TOKENIZER if is_served else "Use an hf/ model, or a server such as vLLM.")
        )


async def _call(
    model: Model, tokens: Tokenization | None, requests: list[Mapping[str, Any]], given: Mapping[str, Any]
) -> Answers:
    """`requests` is one request, or choices that share a context."""
    kind, (context, *rest) = requests[0]["type"], requests[0]["arguments"]
    repeats = [request.get("repeats") or 1 for request in requests]
    if tokens:
        context = _rendered(model, tokens, context)
    if kind == "generate_until":
        return await _generate(model, tokens, context, rest[0], repeats[0], given)
    if kind == "loglikelihood_rolling":
        if tokens:
            parts = await model.score_windows(windows) if (windows := text_windows(tokens, context)) else []
        else:
            parts = [await model.loglikelihood_rolling(context)] if context else []
        return Answers([[sum((part.logprob for part in parts), 0.0)] * repeats[0]], "stop")
    continuations = [request["arguments"][1] for request in requests]
    if tokens:
        scored = await model.score_windows(choice_windows(tokens, context, continuations))
    else:
        if not all(continuations):  # lm-eval then scores the white space that ends the context.
            stem = context.rstrip()
            context, continuations = stem, [context[len(stem) :] + each for each in continuations]
        if not all(continuations):
            raise Rejected("a continuation is empty, so it has no likelihood.")
        scored = await model.loglikelihood(context, continuations, apart=True)
    responses = [[[each.logprob, each.greedy]] * count for each, count in zip(scored, repeats, strict=True)]
    return Answers(responses, "length" if any(each.truncated for each in scored) else "stop")


async def _generate(
    model: Model,
    tokens: Tokenization | None,
    context: Any,
    kwargs: Mapping[str, Any],
    repeats: int,
    given: Mapping[str, Any],
) -> Answers:
    settings = _settings(model, tokens, kwargs, given)
    stops: list[str] = settings["stop"]
    prompt, is_cut = None, False
    if tokens:
        stops = settings["stop"] = [*stops, *filter(None, [tokens.tokenizer.eos_token])]
        whole = prompt_tokens(tokens.tokenizer, context)
        prompt = whole[settings["max_tokens"] - tokens.max_length :]
        is_cut = len(prompt) < len(whole)
        if model.options.max_tokens is None and given.get("max_tokens") is None:
            # In transformers, the checkpoint's max_new_tokens wins over the length that lm-eval asks for.
            asked = kwargs["max_length"] - len(prompt) if kwargs.get("max_length") else settings["max_tokens"]
            asked = tokens.generation_config.get("max_new_tokens") or asked
            settings["max_tokens"] = min(asked, tokens.max_length - len(prompt))
        if "" in stops:  # HFLM finds an empty stop in the first token.
            settings["max_tokens"] = 1
        if not prompt or settings["max_tokens"] < 1:
            raise Rejected(
                "the prompt is empty." if not prompt else "the prompt fills the task's max_length."
            )
    elif kwargs.get("max_length"):
        raise Rejected("the task's max_length counts the prompt's tokens, which needs the model's tokenizer.")
    # Anthropic refuses a stop that is only white space.
    sent = [stop for stop in stops if (stop.strip() if _is_anthropic(model) else stop)]
    settings["stop"] = (sent if tokens else sent[:_MOST_STOPS]) or None
    if not tokens and is_continued(context) and _is_vllm(model):
        settings = overlaid(settings, {"extra_body": _CONTINUE})

    async def write(repeat: int) -> Reply:
        own = dict(settings)
        # Some APIs refuse a seed, and without one they sample anew each time.
        if settings["temperature"] and (tokens or "seed" in settings):
            own["seed"] = zlib.crc32(json.dumps([settings.get("seed", _SEED), repeat, context]).encode()) >> 2
        # A seed from --generation is in that one already, and would make all repeats alike.
        asked = model if model.overrides.get("seed") is None else model.overriding({"seed": own["seed"]})
        if prompt:
            return await asked.complete_tokens(prompt, context, **own)
        return await (asked.complete if isinstance(context, str) else asked.generate)(context, **own)

    replies = await _all(map(write, range(repeats)))
    texts = [cut_at(reply.text, stops) for reply in replies]
    reasons = [
        "stop" if text != reply.text else reply.finish_reason
        for text, reply in zip(texts, replies, strict=True)
    ]
    return Answers([texts], "length" if is_cut else _ending(reasons))


def _settings(
    model: Model, tokens: Tokenization | None, kwargs: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    if reason := unsupported(kwargs):
        raise Rejected(f"the task cannot be run: {reason}.")
    own = overlaid(given_settings(model.options), given_settings(checked(Settings, model.name, given)))
    settings = settings_of(kwargs, tokens.generation_config if tokens else None, own)
    if tokens:
        if lacking := lacking_in(overlaid(tokens.generation_config, kwargs), bool(settings["temperature"])):
            raise Rejected(f"its generation_config.json has {lacking}. Use a copy without that setting.")
        if settings["max_tokens"] >= tokens.max_length:
            raise Rejected(
                f"the task asks for {settings['max_tokens']:,} new tokens, and the model's context holds "
                f"{tokens.max_length:,} with the prompt. Give a lower max_tokens."
            )
    return settings


def _rendered(model: Model, tokens: Tokenization, context: Context) -> str:
    variables: Any = (model.options.extra_body or {}).get("chat_template_kwargs", {})
    return render(tokens.tokenizer, context, variables)


def _is_anthropic(model: Model) -> bool:
    """Its module takes seconds to import, and is loaded already wherever such a model is."""
    module = sys.modules.get("evalray.models.providers.anthropic")
    kind = getattr(module, "AnthropicModel", None)
    return kind is not None and isinstance(model, kind)


def _is_vllm(model: Model) -> bool:
    return model.name.startswith("vllm/")


def _or_chat(ability: Ability) -> str:
    return " For a model that only chats, give --apply-chat-template." if ability == "complete" else ""


def _ending(reasons: Iterable[str | None]) -> str:
    return next((reason for reason in reasons if reason not in (None, "stop") and reason), "stop")


async def _all(calls: Iterable[Coroutine[Any, Any, _T]]) -> list[_T]:
    """The first failure ends the rest, and is raised as it is."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
