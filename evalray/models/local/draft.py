"""One reply as it is written: how its tokens are chosen, and where it ends."""

import random
from collections.abc import Mapping, Sequence, Set
from typing import Any

import torch

# Tokenizers drop the space that begins a text, and cannot decode part of a character.
_MARGIN = 4


class Draft:
    def __init__(
        self, tokenizer: Any, prompt: list[int], settings: Mapping[str, Any], end_tokens: Set[int | None]
    ) -> None:
        self.prompt = prompt
        self.max_tokens: int = settings["max_tokens"]
        self.tokens: list[int] = []
        self.finish_reason: str | None = None
        self._tokenizer = tokenizer
        self.settings = settings
        self._stops = [stop for stop in settings.get("stop", ()) if stop]
        # Special tokens are left out of the text, so a stop that names one is matched by its id.
        named = {tokenizer.added_tokens_encoder.get(stop) for stop in self._stops}
        self.end_tokens = {*end_tokens, *named}
        self._tail = _MARGIN + max((len(stop.encode()) for stop in self._stops), default=0)
        self.random = random.Random()
        self.is_greedy = not any(
            settings.get(name) for name in ("temperature", "frequency_penalty", "presence_penalty")
        ) and settings.get("repetition_penalty") in (None, 1)

    @property
    def length(self) -> int:
        """Of the prompt and the reply so far."""
        return len(self.prompt) + len(self.tokens)

    def restart(self) -> None:
        """Comes before each try, since a batch may run out of memory half way."""
        self.tokens.clear()
        if "seed" in self.settings:
            # With the seed alone, all the cases of a run would draw the same numbers, and share their luck.
            self.random.seed(f"{self.settings['seed']} {self.prompt}")

    def sample(self, logits: Any) -> int:
        """It draws from the draft's own generator, so the rest of the batch has no say."""
        settings = self.settings
        logits = logits.to("cpu", copy=True).double()
        if penalty := settings.get("repetition_penalty"):
            read = torch.tensor(self.prompt + self.tokens).unique()
            logits[read] = torch.where(logits[read] < 0, logits[read] * penalty, logits[read] / penalty)
        seen, counts = torch.tensor(self.tokens, dtype=torch.long).unique(return_counts=True)
        logits[seen] -= counts * settings.get("frequency_penalty", 0) + settings.get("presence_penalty", 0)
        if not settings.get("temperature"):
            return int(logits.argmax())
        chances = ((logits - logits.max()) / settings["temperature"]).exp()
        if top_k := settings.get("top_k"):
            chances[chances < chances.topk(min(top_k, len(chances))).values[-1]] = 0
        if (top_p := settings.get("top_p", 1)) < 1:
            ranked = chances.sort(descending=True).values
            chances[chances < ranked[_first_to_reach(ranked, top_p)]] = 0
        if min_p := settings.get("min_p"):
            chances[chances < min_p] = 0  # The likeliest token's is 1.
        return _first_to_reach(chances, 1 - self.random.random())

    def add(self, token: int) -> None:
        self.tokens.append(token)
        if token in self.end_tokens or self._has_stop():
            self.finish_reason = "stop"
        elif len(self.tokens) >= self.max_tokens:
            self.finish_reason = "length"

    def text(self) -> str:
        """What follows the prompt, up to the first stop."""
        ended = self.tokens[-1] in self.end_tokens
        text = self.text_of_first(len(self.tokens) - ended)
        return text[: min((text.find(stop) for stop in self._stops if stop in text), default=None)]

    def _has_stop(self) -> bool:
        if not self._stops:
            return False
        count = len(self.tokens)
        tail = self.text_of_first(count) if count <= self._tail else self._decode(self.tokens[-self._tail :])
        return any(stop in tail for stop in self._stops)

    def text_of_first(self, count: int) -> str:
        lead = self.prompt[-_MARGIN:]
        return self._decode(lead + self.tokens[:count])[len(self._decode(lead)) :]

    def _decode(self, tokens: list[int]) -> str:
        return str(
            self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )


def add_next_tokens(drafts: Sequence[Draft], logits: Any) -> None:
    """`logits` has a row for each draft."""
    for number, (draft, likeliest) in enumerate(zip(drafts, logits.argmax(-1).tolist(), strict=True)):
        draft.add(likeliest if draft.is_greedy else draft.sample(logits[number]))


def _first_to_reach(chances: Any, share: float) -> int:
    sums = chances.cumsum(0)
    return int(torch.searchsorted(sums, share * sums[-1]))
