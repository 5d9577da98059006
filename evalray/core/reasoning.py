"""Tells a model's reasoning from its answer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_TAGS = ("think", "thinking", "seed:think", "mm:think", "longcat_think")
_MARKERS = {
    **{f"<{tag}>": f"</{tag}>" for tag in _TAGS},
    "[THINK]": "[/THINK]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
    "<|channel>thought": "<channel|>",  # Gemma
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
}
_LEADING = {"<thought>": "</thought>", "<reasoning>": "</reasoning>"}
"""An answer in XML may hold these too, so they count only where the reply begins inside them."""
STARTS = (*_MARKERS, *_LEADING)
ENDS = frozenset({*_MARKERS.values(), *_LEADING.values()})
OPENED = "begins_in_reasoning"
"""The key in an outcome's metadata by which a task says that its prompt ended in a start marker."""


def _any_of(markers: Sequence[str]) -> re.Pattern[str]:
    # "[think]" is a stage direction.
    return re.compile("|".join(re.escape(m) if m[0] == "[" else f"(?i:{re.escape(m)})" for m in markers))


_START, _END = _any_of(list(_MARKERS)), _any_of(list(_MARKERS.values()))
_WRAPPER = re.compile(r"<\|(?:(?:START|END)_RESPONSE|(?:begin|end)_of_(?:solution|box)|return)\|>")
_GRANITE = re.compile(r"\s*+Here(?: is|'s) my thought process:.*?Here(?: is|'s) my response:", re.DOTALL)
# What is left of gpt-oss's markers when a server drops special tokens.
_BARE_ANALYSIS = re.compile(r"analysis(?:.*assistantfinal|(?:We|The|User|Need|I|Let's) .*)", re.DOTALL)

MAY_HOLD_REASONING = r"<|THINK\]|◁|my thought process:|^analysis"
"""For Arrow. Where it finds nothing, `final_answer` changes nothing."""


def final_answer(text: str, opened: bool = False) -> str:
    """What follows a model's reasoning. Reasoning that was cut off before its end is no answer.

    `opened` says that the prompt wrote the start marker, so the text begins inside the reasoning.
    """
    if words := _GRANITE.match(text) or _BARE_ANALYSIS.match(text):
        text, opened = text[words.end() :], False
    if "<" not in text and "THINK]" not in text and "◁" not in text:
        return "" if opened else text
    # Some chat templates put the start marker in the prompt, so the end marker may stand alone.
    *thoughts, text = _END.split(text)
    opened = opened and not thoughts
    for start, end in _LEADING.items():
        if text.lstrip().startswith(start) or (end in text and start not in text):
            text, opened = text.partition(end)[2], False
    return "" if opened else _WRAPPER.sub("", _START.split(text, maxsplit=1)[0])


def opens_reasoning(prompt: Any) -> bool:
    """Whether a text, or the last message of a conversation, ends in a start marker."""
    if isinstance(prompt, list) and prompt and isinstance(prompt[-1], Mapping):
        prompt = prompt[-1].get("content")
    return isinstance(prompt, str) and prompt[-64:].rstrip().endswith(STARTS)


def without_reasoning(text: str, markers: str | Sequence[str]) -> str:
    """For a user's own markers: a start and an end, or only the end of reasoning that the prompt opens."""
    start, end = (None, markers) if isinstance(markers, str) else markers
    if start == end:
        parts = text.split(end)
        return parts[-1].lstrip() if len(parts) % 2 else ""
    _, closed, answer = text.rpartition(end)
    answer = answer.lstrip() if closed else answer
    if start is None:
        return answer if closed else ""
    return answer.partition(start)[0]
