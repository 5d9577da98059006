"""Which models can share the cache of a prefix, and the cache that one batch leaves for the next."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

import torch

from evalray.models.local.positions import positions_of

# In these, tokens meet only in attention, which obeys a 4D mask, and order comes only from `position_ids`.
# That is untrue of recurrent, convolutional and ALiBi models, which would give wrong figures and no error.
MASKABLE_MODELS = frozenset(
    {
        *("cohere", "gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral"),
        *("mixtral", "olmo", "olmo2", "olmo3", "phi", "phi3", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe"),
        *("smollm3", "stablelm", "starcoder2"),
    }
)

Layers = list[tuple[Any, Any]]
"""Each layer's keys and values, by row, head and token."""


@dataclass
class KeptPrefix:
    """The cache of one sequence. The next batch starts from as much of it as its own tokens match."""

    tokens: Sequence[int] = ()
    layers: Layers = field(default_factory=list)

    def take(self) -> tuple[list[int], Layers]:
        """Leaves it empty, so that a batch which fails keeps nothing."""
        taken = list(self.tokens), self.layers
        self.tokens, self.layers = (), []
        return taken


def longest_maskable(model: Any) -> float:
    """The most tokens of a sequence that can run under a mask of ours, and so share a cache."""
    config, positions = model.config, positions_of(model)
    if config.model_type not in MASKABLE_MODELS or config._attn_implementation not in ("sdpa", "eager"):
        return 0
    # Our mask replaces the model's sliding window, which is harmless while the window would hide nothing.
    return min(getattr(config, "sliding_window", None) or inf, positions.long_after, positions.dynamic_after)


def attention_mask(visible: Any, dtype: Any) -> Any:
    """From whether each row's each token may see each column of the cache."""
    mask = torch.zeros(visible.shape, dtype=dtype, device=visible.device)
    return mask.masked_fill_(~visible, torch.finfo(dtype).min)[:, None]


def common_length(one: list[int], other: list[int]) -> int:
    """Of the prefix that the two share."""
    ends = range(1, min(len(one), len(other)) + 1)
    return bisect_left(ends, True, key=lambda end: one[:end] != other[:end])
