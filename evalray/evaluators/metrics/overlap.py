"""BLEU and chrF by sacrebleu, and ROUGE by rouge-score."""

import functools
import unicodedata
from dataclasses import dataclass, field
from typing import Any, ClassVar

from evalray.core.errors import UsageError
from evalray.core.evaluator import NamedEvaluator
from evalray.core.extras import import_extra, require_extra
from evalray.core.score import Score
from evalray.evaluators.metrics.corpus import CorpusEvaluator
from evalray.evaluators.targets import Data, check_flag, references, shown

_ROUGE_KINDS = ("1", "2", "3", "4", "L", "Lsum")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
"""The scripts that put no spaces between words."""
_WORD = rf"({_UNSPACED})\p{{M}}*+|(?:(?!{_UNSPACED})[\p{{L}}\p{{M}}\p{{N}}])++"


@dataclass(frozen=True)
class Bleu(CorpusEvaluator):
    """Corpus BLEU, from 0 to 100. `tokenize` names one of sacrebleu's tokenizers, such as zh."""

    corpus_formula: ClassVar[str] = "bleu"
    tokenize: str = "13a"
    lowercase: bool = False
    name: str | None = field(default="bleu", kw_only=True)
    version = "2"

    def __post_init__(self) -> None:
        check_flag("lowercase", self.lowercase)
        known = import_extra("sacrebleu", "text").BLEU.TOKENIZERS
        if self.tokenize not in known:
            raise UsageError(f"tokenize is {shown(self.tokenize)}. Choose from: {', '.join(known)}.")

    def prepare(self) -> None:
        try:
            self._metric()
        except (ImportError, RuntimeError, OSError) as error:
            raise UsageError(f"sacrebleu cannot load the tokenizer {self.tokenize}: {error}") from error

    def evaluate(self, data: Data) -> Score:
        metric, targets = self._metric(), references(data)
        if self.tokenize in ("13a", "intl") and any(map(_is_unspaced, targets)):
            raise ValueError(
                f"The target {shown(targets[0])} has no spaces between its words, which the tokenizer "
                f"{self.tokenize} needs. Set tokenize=zh for Chinese, tokenize=char for another script, "
                "or tokenize=none for text that is already split."
            )
        found = metric.corpus_score([data.answer], [[each] for each in targets])
        sums = [found.sys_len, found.ref_len, *found.counts, *found.totals]
        return self.summed(sums, signature=str(metric.get_signature()))

    def _metric(self) -> Any:
        return _sacrebleu("BLEU", tokenize=self.tokenize, lowercase=self.lowercase)


@dataclass(frozen=True)
class Chrf(CorpusEvaluator):
    """Corpus chrF, from 0 to 100. A `word_order` of 2 gives chrF++."""

    corpus_formula: ClassVar[str] = "chrf"
    word_order: int = 0
    lowercase: bool = False
    name: str | None = field(default="chrf", kw_only=True)
    version = "2"

    def __post_init__(self) -> None:
        require_extra("sacrebleu", "text")
        check_flag("lowercase", self.lowercase)
        if type(self.word_order) is not int or not 0 <= self.word_order <= 6:
            raise UsageError(f"word_order is {shown(self.word_order)}. Give a whole number from 0 to 6.")

    def evaluate(self, data: Data) -> Score:
        metric = _sacrebleu("CHRF", word_order=self.word_order, lowercase=self.lowercase)
        # sacrebleu's chrF score, unlike its BLEU score, does not keep the counts that it was made from.
        [sums] = metric._extract_corpus_statistics([data.answer], [[each] for each in references(data)])
        return self.summed(sums, signature=str(metric.get_signature()))


@dataclass(frozen=True)
class Rouge(NamedEvaluator):
    """The ROUGE F-measure against the closest reference, from 0 to 1."""

    kind: str | int = "L"
    stem: bool = False
    ascii_only: bool = False
    """Drops every letter but a to z, as rouge-score does by itself."""
    name: str | None = field(default="rouge", kw_only=True)
    version = "2"
    score_bounds = (0, 1)

    def __post_init__(self) -> None:
        require_extra("rouge_score", "text")
        check_flag("stem", self.stem)
        check_flag("ascii_only", self.ascii_only)
        if str(self.kind) not in _ROUGE_KINDS:
            raise UsageError(f"kind is {shown(self.kind)}. Choose from: {', '.join(_ROUGE_KINDS)}.")
        object.__setattr__(self, "kind", str(self.kind))

    def evaluate(self, data: Data) -> Score:
        kind, targets = f"rouge{self.kind}", references(data)
        scorer, tokenizer = _rouge(kind, self.stem, self.ascii_only)
        if not any(map(tokenizer.tokenize, targets)):
            raise ValueError(f"The target {shown(targets[0])} holds no words that ROUGE can read. Use chrf.")
        found = scorer.score_multi(targets, data.answer)[kind]
        return Score(found.fmeasure, metadata={"precision": found.precision, "recall": found.recall})


@dataclass(frozen=True)
class _AnyScript:
    """rouge-score's tokenizer, extended to the words that it would drop or break up."""

    english: Any

    def tokenize(self, text: str) -> list[str]:
        if text.isascii():
            return list(self.english.tokenize(text))
        words = (each[0] for each in _words().finditer(unicodedata.normalize("NFKC", text).casefold()))
        return [token for word in words for token in (self.tokenize(word) if word.isascii() else [word])]


def _is_unspaced(text: str) -> bool:
    """Whether most of its tokens are characters of a script that is written without spaces."""
    if text.isascii():
        return False
    unspaced = [each[1] is not None for each in _words().finditer(text)]
    return 2 * sum(unspaced) > len(unspaced)


@functools.cache
def _words() -> Any:
    return import_extra("regex", "text").compile(_WORD)


@functools.cache
def _sacrebleu(metric: str, **options: Any) -> Any:
    return getattr(import_extra("sacrebleu", "text"), metric)(**options)


@functools.cache
def _rouge(kind: str, stem: bool, ascii_only: bool) -> tuple[Any, Any]:
    # Without a tokenizer given, the scorer logs through absl, which configures the root logger.
    tokenizer = import_extra("rouge_score.tokenizers", "text").DefaultTokenizer(stem)
    tokenizer = tokenizer if ascii_only else _AnyScript(tokenizer)
    scorer = import_extra("rouge_score.rouge_scorer", "text").RougeScorer([kind], tokenizer=tokenizer)
    return scorer, tokenizer
