"""The decoding loop for what cannot be batched continuously: past a sliding window, or in other models.

Unlike `transformers`' own, it drops a row from the batch as soon as the row ends.
"""

import inspect
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from evalray.models.local.draft import Draft, add_next_tokens
from evalray.models.local.positions import positions_of, reset_rotation
from evalray.models.local.prefixes import MASKABLE_MODELS

# Prompts go through in slices of about this many tokens, which bounds the activations.
_CPU_PASS = 1024
_ACCELERATOR_PASS = 16384
_NARROWEST_PASS = 32
# Padding of this share of a full pass costs about as much as one pass more.
_PADDING_SHARE = 1 / 16


def generate(model: Any, drafts: Sequence[Draft], wanted: Callable[[Draft], bool]) -> Iterator[Draft]:
    """Writes the drafts, and yields each as it ends. One that is no longer `wanted` is left unfinished."""
    takes = inspect.signature(model.forward).parameters
    # Padding would enter a recurrent state, and shift the positions of a model that counts its own.
    pads = "position_ids" in takes and "cache" in takes and _only_attends(model.config)
    positions = positions_of(model)
    waiting = list(drafts)
    while waiting:
        waiting.sort(key=lambda draft: -draft.length)
        rotation = positions.rotation(waiting[-1].length)
        rows = [draft for draft in waiting if positions.rotation(draft.length) == rotation]
        if not pads:
            del rows[:-1]
        while _widest(rows) > positions.columns_after and rows[0].length > rows[-1].length:
            del rows[0]
        waiting = [draft for draft in waiting if draft not in rows]
        reset_rotation(model, positions)
        unused = {"position_ids"} if _widest(rows) > positions.columns_after else set()
        batch = _Batch(model, rows, set(takes) - unused, may_slice=not rotation)
        while rows:
            add_next_tokens(rows, batch.next_logits())
            kept = []
            for number, draft in enumerate(rows):
                if draft.finish_reason:
                    yield draft
                elif not wanted(draft):
                    continue
                elif positions.rotation(draft.length) == rotation:
                    kept.append(number)
                else:  # Its cache holds the old rotation, so all its tokens are read again.
                    waiting.append(draft)
            if rows := [rows[number] for number in kept]:
                batch.extend(kept, [draft.tokens[-1] for draft in rows])


class _Batch:
    """Each row is padding, then its tokens.

    Rows come longest first. One joins the passes only where its tokens begin, with a copy of the first
    row's cache, which is masked as padding.
    """

    def __init__(self, model: Any, drafts: Sequence[Draft], takes: set[str], *, may_slice: bool) -> None:
        self._model, self._takes = model, takes
        self._cache: Any = None
        if len(drafts) == 1:
            self._takes = takes - {"attention_mask"}
        self._cached = 0
        self._is_sliced = may_slice and "cache" in takes and model.config.model_type in MASKABLE_MODELS
        width = drafts[0].length
        self._joins = [width - draft.length for draft in drafts]
        padded = zip(self._joins, drafts, strict=True)
        self._tokens = self._tensor([[0] * gap + draft.prompt + draft.tokens for gap, draft in padded])
        self._mask = self._tensor([[0] * gap + [1] * (width - gap) for gap in self._joins])

    def next_logits(self) -> Any:
        """Runs the tokens that are not yet cached, and returns the logits that follow each row."""
        height, width = self._tokens.shape
        positions = (self._mask.cumsum(-1) - 1).clamp(min=0)
        caches = "cache" in self._takes
        size = _CPU_PASS if self._model.device.type == "cpu" else _ACCELERATOR_PASS
        whole = self._cached or not self._is_sliced
        joined = 0
        for start, end, rows in (
            [(self._cached, width, height)] if whole else _passes(self._joins, width, size)
        ):
            if 0 < joined < rows:
                self._cache.reorder_cache(self._tensor([*range(joined), *[0] * (rows - joined)]))
            joined = rows
            optional = {
                "attention_mask": self._mask[:rows, :end],
                "position_ids": positions[:rows, start:end],
                "cache": self._cache,
                "use_cache": caches,
                "logits_to_keep": 1,
            }
            given = {name: value for name, value in optional.items() if name in self._takes}
            with torch.inference_mode():
                output = self._model(input_ids=self._tokens[:rows, start:end], **given)
            self._cache = getattr(output, "cache", None)
        self._cached = 0 if self._cache is None else width
        return output.logits[:, -1]

    def extend(self, kept: list[int], tokens: list[int]) -> None:
        """Keeps these rows, and adds a token to each."""
        if len(kept) < len(self._tokens):
            self._keep(kept)
        column = self._tensor(tokens)[:, None]
        self._tokens = torch.cat([self._tokens, column], dim=1)
        self._mask = torch.cat([self._mask, torch.ones_like(column)], dim=1)

    def _keep(self, numbers: list[int]) -> None:
        rows = self._tensor(numbers)
        self._tokens, self._mask = self._tokens[rows], self._mask[rows]
        if self._cache is not None:
            self._cache.reorder_cache(rows)

    def _tensor(self, values: list[Any]) -> Any:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)


def _passes(joins: list[int], width: int, size: int) -> Iterator[tuple[int, int, int]]:
    """The first column of each pass, its end, and how many rows have joined by then."""

    def fits(start: int, end: int) -> bool:
        rows = bisect_left(joins, end)
        padding = sum(join - start for join in joins[bisect_left(joins, start) : rows])
        return padding <= size * _PADDING_SHARE and end - start <= max(size // rows, _NARROWEST_PASS)

    start = 0
    for end in range(1, width + 1):
        if end == width or not fits(start, end + 1):
            yield start, end, bisect_left(joins, end)
            start = end


def _only_attends(config: Any) -> bool:
    kinds = {type(layer) for layer in DynamicCache(config=config).layers}
    return kinds <= {DynamicLayer, DynamicSlidingWindowLayer}


def _widest(drafts: Sequence[Draft]) -> int:
    """The most columns that a batch of these could come to."""
    return max(draft.length for draft in drafts) + max(draft.max_tokens for draft in drafts)
