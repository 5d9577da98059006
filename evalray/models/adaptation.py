"""Fits a request to a model that refuses a part of it, whatever the protocol.

No table of models is kept, since it would be out of date with the next release. The server's refusal says
what to change, and a change that led to an answer is made at once in later requests.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from evalray.core.adjustments import ADJUSTMENTS, DROPPED, JSON_MODE, SCHEMA_IN_PROMPT, STOP
from evalray.core.messages import Message, Reply
from evalray.core.scope import note
from evalray.models.failures import Amended, Rejected
from evalray.models.refusals import may_have_json_mode, refuses, refuses_format
from evalray.models.request import Request

_LIMIT_NAMES = ("max_tokens", "max_completion_tokens")
"""As a change, each stands for sending the limit under that name."""
_IN_WORDS = "Answer with JSON alone. It must fit this schema: {}"

_Changes = frozenset[str]
_NONE: _Changes = frozenset()
# A run's requests have a loop of their own, so each run finds out, and says so, for itself.
_learned: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[Hashable, _Changes]] = WeakKeyDictionary()


class AdaptingSender:
    """Stands in for a model's `send` through all the tries of one call."""

    __slots__ = ("_changes", "_name", "_route", "_send")

    def __init__(self, name: str, route: Hashable, send: Callable[[Request], Awaitable[Reply]]) -> None:
        """`route` tells apart the ways of reaching models that have the same `name`."""
        self._name, self._route, self._send = name, route, send
        self._changes = _NONE

    async def __call__(self, request: Request) -> Reply:
        loop = asyncio.get_running_loop()
        learned = _learned.get(loop)
        known = learned.get(self._situation(request), _NONE) if learned else _NONE
        changes = known | self._changes
        try:
            reply = await self._send(_changed(request, changes) if changes else request)
        except Rejected as failure:
            if failure.objection or not (more := _asked_for(str(failure), request, changes) - changes):
                raise
            self._changes = changes | more
            raise Amended(str(failure)) from None
        if request.tools:
            reply = _keeping_reasoning(reply)
        if not changes:
            return reply
        adjusted = tuple(each for each in ADJUSTMENTS if each in changes)
        adjusted = tuple(each for each in adjusted if each != JSON_MODE or SCHEMA_IN_PROMPT not in changes)
        if changes != known:
            # Only now, since an error may just have quoted a prompt that reads like a refusal.
            _learned.setdefault(loop, {})[self._situation(request)] = changes
            for each in adjusted:
                note(f"Warning: {self._name} {ADJUSTMENTS[each]}")
        if STOP in changes:
            reply = cut_at_stop(reply, request.settings["stop"])
        return replace(reply, adjusted=adjusted)

    def _situation(self, request: Request) -> Hashable:
        """A model may take a setting at its default, without reasoning, or without another setting."""
        settings, extra = request.settings, request.settings.get("extra_body", {})
        values = [settings.get(name) for name in ("temperature", "top_p", "reasoning_effort")]
        reasoning = repr([extra.get(name) for name in ("thinking", "reasoning")])
        shape = (bool(request.tools), request.schema and request.schema.get("type") == "object")
        return (
            self._name,
            self._route,
            frozenset(settings),
            frozenset(extra),
            *values,
            reasoning,
            *map(repr, shape),
        )


def can_do_without(request: Request, name: str) -> bool:
    """What is in `extra_body` is the user's own word to this server, and would be sent regardless."""
    settings = request.settings
    return name in (*DROPPED, STOP) and name in settings and name not in settings.get("extra_body", {})


def _asked_for(said: str, request: Request, made: _Changes) -> set[str]:
    settings, extra = request.settings, request.settings.get("extra_body", {})
    wanted = {name for name in settings if can_do_without(request, name) and refuses(said, name)}
    if "max_tokens" in settings and made.isdisjoint(_LIMIT_NAMES):
        old, new = _LIMIT_NAMES
        if refuses(said, new):
            wanted.add(old)
        elif refuses(said, old) and new in said:  # A server that ignored the new name would have no limit.
            wanted.add(new)
    if request.schema is not None and "response_format" not in extra and refuses_format(said):
        is_next = (
            JSON_MODE not in made and request.schema.get("type") == "object" and may_have_json_mode(said)
        )
        wanted.add(JSON_MODE if is_next and SCHEMA_IN_PROMPT not in made else SCHEMA_IN_PROMPT)
    return wanted


def _changed(request: Request, changes: _Changes) -> Request:
    settings = {name: value for name, value in request.settings.items() if name not in changes}
    extra: dict[str, Any] = {}
    for name in changes.intersection(_LIMIT_NAMES):
        settings.pop("max_tokens", None)
        extra[name] = request.settings["max_tokens"]
    if request.schema is not None and changes & {JSON_MODE, SCHEMA_IN_PROMPT}:
        if SCHEMA_IN_PROMPT not in changes:
            extra["response_format"] = {"type": "json_object"}
        instruction = _IN_WORDS.format(json.dumps(request.schema, ensure_ascii=False))
        request = replace(request, messages=_instructed(request.messages, instruction), schema=None)
    if extra:
        settings["extra_body"] = extra | settings.get("extra_body", {})
    return replace(request, settings=settings)


def _instructed(messages: tuple[Message, ...], instruction: str) -> tuple[Message, ...]:
    """Many chat templates take only one system message."""
    first = messages[0]
    if first.role in ("system", "developer"):
        return (replace(first, content=f"{first.text}\n\n{instruction}"), *messages[1:])
    return (Message("system", instruction), *messages)


def cut_at_stop(reply: Reply, stops: list[str]) -> Reply:
    """The reply as a server would have ended it. Its usage stays, since all of it was paid for."""
    details = reply.details
    if details and details.other_choices:
        others = tuple(cut_at_stop(each, stops) for each in details.other_choices)
        reply = replace(reply, details=(details := replace(details, other_choices=others)))
    found = [(at + len(stop), at) for stop in stops if stop and (at := reply.text.find(stop)) >= 0]
    if not found:
        return reply
    text = reply.text[: min(found)[1]]
    if details:
        kept, length = [], 0
        for entry in details.logprobs or ():
            if length >= len(text.encode(errors="replace")):
                break
            kept.append(entry)
            length += len(entry.get("bytes") or entry["token"].encode(errors="replace"))
        details = replace(details, logprobs=kept or None, context_full=False)
    return replace(reply, text=text, tool_calls=(), finish_reason="stop", details=details)


def _keeping_reasoning(reply: Reply) -> Reply:
    """With tools on offer, DeepSeek wants back the reasoning of every turn. Calls carry their own."""
    details = reply.details
    if reply.tool_calls or not details or details.reasoning_field != "reasoning_content":
        return reply
    return replace(reply, details=replace(details, sent_back={"reasoning_content": reply.reasoning}))
