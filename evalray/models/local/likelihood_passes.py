"""The forward passes that give logits for the last positions of many token sequences.

Sequences are merged into a tree of their prefixes, so a question is computed once for all its choices,
and few-shot examples once for all the questions. The tree goes through the model as one unpadded row,
under a mask that shows each token its ancestors only. Where a model cannot be trusted with such a mask,
or a sequence is long enough to change the rotation of its positions, it gets a row of its own.
"""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, count, islice
from typing import Any

import torch
from transformers import DynamicCache

from evalray.models.local.positions import Positions, positions_of, reset_rotation
from evalray.models.local.prefixes import KeptPrefix, attention_mask, common_length, longest_maskable

Tokens = tuple[int, ...]
Places = dict[Tokens, list[int]]
Passes = Iterator[tuple[list[int], Any]]

# Tokens in one pass. Attention over masked pairs is wasted, so a pass is just long enough to fill the device.
CPU_PASS = 256
ACCELERATOR_PASS = 2048


def predictions(model: Any, wanted: Mapping[Tokens, int], kept: KeptPrefix) -> tuple[Places, Passes]:
    """Logits for as many last positions of each sequence as `wanted` says.

    Each such position gets a number, its place, which sequences may share. The passes run as they are
    iterated over. Each yields some places, and a row of logits for each of them.
    """
    size = CPU_PASS if model.device.type == "cpu" else ACCELERATOR_PASS
    positions = positions_of(model)
    reset_rotation(model, positions)
    longest = longest_maskable(model)
    tree = _Tree.of({tokens: last for tokens, last in wanted.items() if len(tokens) <= longest})
    numbers = count(len(tree.tokens))
    rows = {
        tokens: list(islice(numbers, last)) for tokens, last in wanted.items() if tokens not in tree.places
    }
    passes = chain(_tree_passes(model, tree, size, kept), _row_passes(model, positions, rows, 4 * size))
    return tree.places | rows, passes


@dataclass
class _Tree:
    """Prefixes in depth-first order: the descendants of node `n` lie between it and `ends[n]`."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    places: Places = field(default_factory=dict)

    @classmethod
    def of(cls, wanted: Mapping[Tokens, int]) -> "_Tree":
        tree = cls()
        path: list[int] = []
        previous: Tokens = ()
        for sequence in sorted(wanted):
            pairs = enumerate(zip(previous, sequence, strict=False))
            shared = next((depth for depth, (old, new) in pairs if old != new), len(previous))
            tree._close(path[shared:])
            path[shared:] = range(len(tree.tokens), len(tree.tokens) + len(sequence) - shared)
            tree.tokens += sequence[shared:]
            tree.depths += range(shared, len(sequence))
            tree.ends += [0] * (len(sequence) - shared)
            tree.places[sequence] = path[-wanted[sequence] :]
            previous = sequence
        tree._close(path)
        return tree

    def _close(self, nodes: Iterable[int]) -> None:
        for node in nodes:
            self.ends[node] = len(self.tokens)


def _tree_passes(model: Any, tree: _Tree, size: int, kept: KeptPrefix) -> Passes:
    if not tree.tokens:
        return
    device = model.device
    tokens, depths, ends = torch.tensor(
        [tree.tokens, tree.depths, tree.ends], dtype=torch.long, device=device
    )
    places = set(chain.from_iterable(tree.places.values()))
    # The first nodes are the first sequence's tokens. Those whose logits are wanted have to be read again.
    cache, known = _resumed(kept, tree.tokens[: min(places)])
    cached = torch.arange(known, device=device)
    for start in range(known, len(tree.tokens), size):
        stop = min(start + size, len(tree.tokens))
        nodes = torch.arange(start, stop, device=device)
        seen = torch.cat([cached, nodes])
        visible = (seen <= nodes[:, None]) & (nodes[:, None] < ends[seen])
        reached = [node for node in range(start, stop) if node in places]
        logits = model(
            input_ids=tokens[None, start:stop],
            position_ids=depths[None, start:stop],
            attention_mask=attention_mask(visible[None], model.dtype),
            cache=cache,
            use_cache=True,
            logits_to_keep=torch.tensor(reached, dtype=torch.long, device=device) - start,
        ).logits
        if reached:
            yield reached, logits[0]
        # Only ancestors of the nodes to come are needed again, so the cache never outgrows one sequence.
        needed = (ends[seen] > min(stop, len(tree.tokens) - 1)).nonzero()[:, 0]
        cached = seen[needed]
        for layer in cache.layers if len(cached) < len(seen) else ():
            columns = needed.to(layer.keys.device)
            layer.keys, layer.values = layer.keys[:, :, columns], layer.values[:, :, columns]
    kept.tokens, kept.layers = tokens[cached].tolist(), [(each.keys, each.values) for each in cache.layers]


def _resumed(kept: KeptPrefix, opening: list[int]) -> tuple[Any, int]:
    """A cache with as much of `opening` as was kept, and how many tokens that is."""
    tokens, layers = kept.take()
    cache, known = DynamicCache(), common_length(tokens, opening)
    for number, (keys, values) in enumerate(layers if known else ()):
        cache.update(keys[:, :, :known], values[:, :, :known], number)
    return cache, known


def _row_passes(model: Any, positions: Positions, rows: Places, size: int) -> Passes:
    trims = "logits_to_keep" in inspect.signature(model.forward).parameters
    waiting = sorted(rows, key=len, reverse=True)
    while waiting:
        width = len(waiting[0])
        rotation = positions.rotation(width)
        batch = [row for row in waiting[: max(size // width, 1)] if positions.rotation(len(row)) == rotation]
        del waiting[: len(batch)]
        reset_rotation(model, positions)
        # No token sees the padding to its right, so there is no mask.
        inputs = torch.tensor([row + (0,) * (width - len(row)) for row in batch], device=model.device)
        last = max(width - len(row) + len(rows[row]) for row in batch)
        logits = model(
            input_ids=inputs, use_cache=False, **({"logits_to_keep": last} if trims else {})
        ).logits
        for row, found in zip(batch, logits, strict=True):
            end = len(found) - (width - len(row))
            yield rows[row], found[end - len(rows[row]) : end]
