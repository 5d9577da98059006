"""An attention cache with a row, or slot, for each sequence. Sequences join and leave it one by one.

transformers' own cache copies itself to add a token, and aligns its rows at their ends, so none can join.
Here each row starts at column 0 and is written in place, and a mask hides the columns beyond its length.
"""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache

from evalray.models.local.prefixes import KeptPrefix, attention_mask


class Slots(DynamicCache):  # type: ignore[misc]
    def __init__(self, model: Any, kept: KeptPrefix) -> None:
        super().__init__()
        self._model = model
        tokens, self._layers = kept.take()
        self.held = [tokens]
        """The tokens in each slot. A slot that is free still holds its last, for their prefix."""
        self.columns = len(tokens)

    def resize(self, rows: int, columns: int) -> None:
        """What lies outside the new size is dropped."""
        self.held = [tokens[:columns] for tokens in self.held[:rows]]
        self.held += [[] for _ in range(rows - len(self.held))]
        self.columns = columns
        # One layer at a time, so that the memory never holds two whole caches.
        for number, (keys, values) in enumerate(self._layers):
            self._layers[number] = self._resized(keys), self._resized(values)

    def copy(self, source: int, target: int, length: int) -> None:
        """The target then holds the first `length` tokens of the source, which may be the same slot."""
        self.held[target] = self.held[source][:length]
        for layer in self._layers:
            for states in layer:
                if source != target:
                    states[target, :, :length] = states[source, :, :length]
                states[target, :, length:] = 0  # A mask would not hide a NaN that an earlier sequence left.

    def read(self, first: int, rows: Sequence[list[int]]) -> Any:
        """Adds tokens to the slots from `first` on, in one pass. Returns the logits that follow each row."""
        model, width = self._model, max(map(len, rows))
        tokens, positions = [], []
        for held, row in zip(self.held[first : first + len(rows)], rows, strict=True):
            # A short row repeats its last token in the same place, which changes nothing.
            padding, start = width - len(row), len(held)
            held += row
            tokens.append(row + row[-1:] * padding)
            positions.append([*range(start, len(held)), *[len(held) - 1] * padding])
        self._rows, self._end = slice(first, first + len(rows)), max(row[-1] for row in positions) + 1
        inputs, self._positions = torch.tensor([tokens, positions], device=model.device)
        visible = torch.arange(self._end, device=model.device) <= self._positions[:, :, None]
        return model(
            input_ids=inputs,
            position_ids=self._positions,
            attention_mask=attention_mask(visible, model.dtype),
            cache=self,
            use_cache=True,
            logits_to_keep=1,
        ).logits[:, -1]

    def update(self, keys: Any, values: Any, layer: int, *_: Any, **__: Any) -> tuple[Any, Any]:
        """Each attention layer calls this with the new tokens' states, and attends to what it returns."""
        if layer == len(self._layers):
            self._layers.append((self._resized(keys[:0]), self._resized(values[:0])))
        places = self._positions.to(keys.device)[:, None, :, None]
        all_keys, all_values = (states[self._rows, :, : self._end] for states in self._layers[layer])
        all_keys.scatter_(2, places.expand_as(keys), keys)
        all_values.scatter_(2, places.expand_as(values), values)
        return all_keys, all_values

    def leave_in(self, kept: KeptPrefix) -> None:
        """Frees all but the first slot."""
        self.resize(1, len(self.held[0]))
        kept.tokens, kept.layers = self.held[0], self._layers

    def _resized(self, states: Any) -> Any:
        states = states[: len(self.held), :, : self.columns]
        rows, heads, columns, size = states.shape
        resized = states.new_zeros((len(self.held), heads, self.columns, size))
        resized[:rows, :, :columns] = states
        return resized
