"""Scores from stored log-likelihoods, as lm-evaluation-harness defines them."""

import math
import re
from dataclasses import dataclass
from typing import Any, ClassVar

from evalray.core.evaluator import NamedEvaluator
from evalray.core.score import Score
from evalray.core.values import as_text
from evalray.evaluators.metrics.corpus import CorpusEvaluator
from evalray.evaluators.targets import Data
from evalray.tasks.library.choices import choice_name, choices_in, right_choices


def _stored(data: Data, key: str, task: str) -> Any:
    if key not in (data.output_metadata or {}):
        raise ValueError(f'The outcome holds no {key}. This evaluator scores the task "{task}".')
    return (data.output_metadata or {})[key]


@dataclass(frozen=True)
class Accuracy(NamedEvaluator):
    """Passes when the likeliest choice is right. Of equals, the first is picked."""

    score_bounds = (0, 1)

    def evaluate(self, data: Data) -> Score:
        weights = [self._weight(each) for each in _stored(data, "likelihoods", "choice_likelihood")]
        picked, choices = weights.index(max(weights)), choices_in(data.metadata)
        passed = picked in right_choices(data.expected_output, choices)
        return Score(passed=passed, reason=f"Picked {choice_name(picked, choices)}.")

    def _weight(self, choice: dict[str, Any]) -> float:
        return float(choice["logprob"])


@dataclass(frozen=True)
class NormalizedAccuracy(Accuracy):
    """As `Accuracy`, by log-likelihood per character, so that a long choice is not at a loss."""

    def _weight(self, choice: dict[str, Any]) -> float:
        return float(choice["logprob"]) / len(choice["text"]) if choice["text"] else -math.inf


@dataclass(frozen=True)
class _PerUnit(CorpusEvaluator):
    """The negative log-likelihood of all texts together, over their size."""

    corpus_formula: ClassVar[str] = "exp_ratio"
    direction = "minimize"

    def evaluate(self, data: Data) -> Score:
        found = _stored(data, "likelihood", "perplexity")
        if found is None:
            return Score.not_applicable("The text is empty.")
        return self.summed([-float(found["logprob"]), self._size(as_text(data.input), found["tokens"])])

    def _size(self, text: str, tokens: int) -> float:
        raise NotImplementedError


@dataclass(frozen=True)
class TokenPerplexity(_PerUnit):
    """Perplexity per token. It compares only models that share a tokenizer."""

    def _size(self, text: str, tokens: int) -> float:
        return tokens


@dataclass(frozen=True)
class WordPerplexity(_PerUnit):
    """Perplexity per word. White space at either end of a text counts as one more word."""

    def _size(self, text: str, tokens: int) -> float:
        return len(re.split(r"\s+", text))


@dataclass(frozen=True)
class BytePerplexity(_PerUnit):
    """Perplexity per byte of UTF-8."""

    def _size(self, text: str, tokens: int) -> float:
        return len(text.encode())


@dataclass(frozen=True)
class BitsPerByte(_PerUnit):
    """The bits that the model needs for each byte of UTF-8."""

    corpus_formula: ClassVar[str] = "ratio"

    def _size(self, text: str, tokens: int) -> float:
        return len(text.encode()) * math.log(2)
