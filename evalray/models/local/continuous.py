"""Continuous batching: requests join a batch as replies leave it, and reuse any prefix that it has read."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import torch

from evalray.models.local.draft import Draft, add_next_tokens
from evalray.models.local.positions import positions_of, reset_rotation
from evalray.models.local.prefixes import KeptPrefix, common_length
from evalray.models.local.slots import Slots

# Tokens of prompts in one pass. On a CPU, attention skips more of the masked pairs if passes are short.
CPU_PASS = 256
ACCELERATOR_PASS = 8192
# Reading this share of a full pass in vain costs about as much as one pass more.
_WASTED_SHARE = 1 / 16
# Prompts that join together share passes. On a GPU, a pass for each would take as long as the decoding.
_STEPS_BETWEEN_REFILLS = 8


@torch.inference_mode()  # type: ignore[untyped-decorator]
def generate(
    model: Any,
    refill: Callable[[], Sequence[Draft]],
    wanted: Callable[[Draft], bool],
    room: int,
    kept: KeptPrefix,
) -> Iterator[Draft]:
    """Writes the drafts that `refill` gives, and yields each as it ends, until there are no more.

    No draft may grow past `longest_maskable`. Spare slots are made only within `room` tokens.
    """
    reset_rotation(model, positions_of(model))
    size = CPU_PASS if model.device.type == "cpu" else ACCELERATOR_PASS
    slots = Slots(model, kept)
    rows: list[Draft] = []
    for step in count():
        if rows:
            add_next_tokens(rows, slots.read(0, [draft.tokens[-1:] for draft in rows]))
            yield from _leave(slots, rows, wanted)
        if not rows or step % _STEPS_BETWEEN_REFILLS == 0:
            if joining := refill():
                _make_room(slots, [*rows, *joining], room)
                _join(slots, rows, joining, size)
                yield from _leave(slots, rows, wanted)
            elif not rows:
                break
    slots.leave_in(kept)


def _make_room(slots: Slots, drafts: list[Draft], room: int) -> None:
    rows, columns = len(drafts), max(len(draft.prompt) + draft.max_tokens for draft in drafts)
    if rows > len(slots.held) or columns > slots.columns:
        # Doubling keeps the copies few while requests trickle in.
        doubled = 2 * len(slots.held) if rows > len(slots.held) else len(slots.held)
        slots.resize(max(rows, min(doubled, room // columns)), columns)


def _join(slots: Slots, rows: list[Draft], joining: Sequence[Draft], size: int) -> None:
    """Gives each draft the next slot, reads its prompt, and adds its first token."""
    group: list[Draft] = []
    unread: list[list[int]] = []

    def read_group() -> None:
        # Only a row that is alone can be longer than a pass.
        for start in range(0, max(map(len, unread)), size):
            logits = slots.read(len(rows), [tokens[start : start + size] for tokens in unread])
        add_next_tokens(group, logits)
        rows.extend(group)
        group.clear()
        unread.clear()

    for draft in joining:
        reusable = draft.prompt[:-1]  # The last token is read for its logits.
        if group:
            cached = max(common_length(reusable, tokens) for tokens in slots.held)
            repeated = max(common_length(reusable, each.prompt) for each in group) - cached
            lengths = [*map(len, unread), len(draft.prompt) - cached]
            padded = len(lengths) * max(lengths)
            wasted = padded - sum(lengths) + max(repeated, 0) * len(group)
            if padded > size or wasted > size * _WASTED_SHARE:
                read_group()
        cached, source = max((common_length(reusable, each), slot) for slot, each in enumerate(slots.held))
        slots.copy(source, len(rows) + len(group), cached)
        group.append(draft)
        unread.append(draft.prompt[cached:])
    read_group()


def _leave(slots: Slots, rows: list[Draft], wanted: Callable[[Draft], bool]) -> Iterator[Draft]:
    """Yields the drafts that have ended. The last row moves into each gap, so a pass needs no copy."""
    for slot in reversed(range(len(rows))):
        draft = rows[slot]
        if draft.finish_reason or not wanted(draft):
            last = rows.pop()
            if slot < len(rows):
                rows[slot] = last
                slots.copy(len(rows), slot, len(slots.held[len(rows)]))
            if draft.finish_reason:
                yield draft
