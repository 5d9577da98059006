"""Evaluators that compare text."""

import re
import string
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from evalray.core.errors import UsageError
from evalray.core.evaluator import NamedEvaluator
from evalray.core.score import UNPARSED, Score
from evalray.core.values import as_text, one_or_many
from evalray.evaluators.checks.structured import same_json
from evalray.evaluators.listing import Check
from evalray.evaluators.targets import (
    Data,
    alternatives,
    check_flag,
    graded_output,
    is_blank,
    is_stored_text,
    shown,
    target_of,
    unparsed,
)

_ARTICLES = {"a", "an", "the"}
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
# Chinese and Japanese put no spaces between words, so each character is a token.
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")


def comparable(value: Any, case_sensitive: bool) -> str:
    text = unicodedata.normalize("NFC", as_text(value)).replace("\r\n", "\n")
    return text if case_sensitive else text.casefold()


def _is_among(answer: str, targets: list[Any], case_sensitive: bool) -> bool:
    answer = comparable(answer, case_sensitive).strip()
    return any(answer == comparable(target, case_sensitive).strip() for target in targets)


@dataclass(frozen=True)
class Exact(NamedEvaluator):
    """Passes when the answer is the target, apart from the whitespace around them."""

    case_sensitive: bool = True
    name: str | None = field(default="exact", kw_only=True)
    version = "2"
    score_bounds = (0, 1)

    def __post_init__(self) -> None:
        check_flag("case_sensitive", self.case_sensitive)

    def evaluate(self, data: Data) -> Score:
        target, output = target_of(data), data.actual_output
        if not isinstance(output, str) and same_json(output, target):
            return Score(passed=True, answer=comparable(target, self.case_sensitive).strip())
        targets, answer = alternatives(target), data.answer
        if is_blank(answer):
            return unparsed("answer")
        equal_value = not isinstance(output, str) and any(same_json(output, each) for each in targets)
        passed = equal_value or _is_among(answer, targets, self.case_sensitive)
        return Score(passed=passed, answer=comparable(answer, self.case_sensitive).strip())

    def _score_columns(self, outputs: Any, targets: Any) -> dict[str, Any]:
        from evalray.evaluators.checks import columns

        return columns.exact(outputs, targets, self.case_sensitive)


@dataclass(frozen=True)
class Contains(Check):
    """Passes when the answer holds `value`, or without one the target."""

    value: Any = None
    case_sensitive: bool = True
    version = "2"

    def __post_init__(self) -> None:
        check_flag("case_sensitive", self.case_sensitive)
        if self.value in ("", [], ()):
            raise UsageError("value is empty. Give the text to look for, or leave it out to use the target.")

    def score(self, data: Data) -> Score:
        if self.value is None:
            fold, text = partial(comparable, case_sensitive=self.case_sensitive), data.answer
            wanted = [as_text(target).strip() for target in alternatives(target_of(data))]
        else:
            # A given value is matched literally, so that scores equal those of Strands Evals.
            fold, text = partial(str if self.case_sensitive else str.lower), str(graded_output(data))
            wanted = [as_text(each) for each in one_or_many(self.value)]
        text = fold(text)
        if any(each and fold(each) in text for each in wanted):
            return Score(passed=True)
        return unparsed("answer") if is_blank(data.answer) else Score(passed=False)

    def _score_columns(self, outputs: Any, targets: Any) -> dict[str, Any] | None:
        from evalray.evaluators.checks import columns

        if self.value is None:
            return columns.contains_target(outputs, targets, self.case_sensitive)
        values = [self.value] if isinstance(self.value, str) else self.value
        if isinstance(values, list | tuple) and all(each and is_stored_text(each) for each in values):
            return columns.contains(outputs, list(values), self.case_sensitive)
        return None


@dataclass(frozen=True)
class Regex(NamedEvaluator):
    """Passes when `pattern`, or without one the target, is found in the answer.

    If the pattern has a group named `answer`, what that holds in the last match must be the target.
    """

    pattern: str | None = None
    case_sensitive: bool = True
    name: str | None = field(default="regex", kw_only=True)
    version = "2"
    score_bounds = (0, 1)

    def __post_init__(self) -> None:
        check_flag("case_sensitive", self.case_sensitive)
        if self.pattern is not None:
            self._compiled(self.pattern)

    @property
    def target_is_answer(self) -> bool:
        return self.pattern is not None

    def _compiled(self, pattern: Any) -> re.Pattern[str]:
        if not isinstance(pattern, str) or not pattern:
            raise UsageError(f"The pattern {shown(pattern)} is not a regular expression. Give it in quotes.")
        if "\b" in pattern:
            raise UsageError(f'The pattern {shown(pattern)} holds a backspace. Write r"\\b" or "\\\\b".')
        try:
            return re.compile(pattern, 0 if self.case_sensitive else re.IGNORECASE)
        except re.error as error:
            raise UsageError(f"The pattern {shown(pattern)} is not a regular expression: {error}.") from None

    def evaluate(self, data: Data) -> Score:
        sources = alternatives(target_of(data)) if self.pattern is None else [self.pattern]
        patterns = [self._compiled(source) for source in sources]
        answer = data.answer.strip()
        if self.pattern is not None and "answer" in patterns[0].groupindex:
            targets = alternatives(target_of(data))
            found = [match["answer"] for match in patterns[0].finditer(answer) if match["answer"]]
            if not found:
                return unparsed("match for the pattern")
            passed = _is_among(found[-1], targets, self.case_sensitive)
            read = comparable(found[-1], self.case_sensitive).strip()
            return Score(passed=passed, reason=f"Read {shown(found[-1])}.", answer=read)
        if any(pattern.search(answer) for pattern in patterns):
            return Score(passed=True)
        return Score(passed=False) if answer else unparsed("answer")


def _tokens(text: str) -> Counter[str]:
    text = comparable(text, case_sensitive=False).translate(_NO_PUNCTUATION)
    if not text.isascii():
        text = "".join(each for each in text if not unicodedata.category(each).startswith("P"))
    words = _TOKEN.findall(text)
    return Counter([word for word in words if word not in _ARTICLES] or words)


@dataclass(frozen=True)
class F1(NamedEvaluator):
    """The overlap of the answer's words with the target's, as in SQuAD (Rajpurkar et al., 2016)."""

    name: str | None = field(default="f1", kw_only=True)
    version = "2"
    score_bounds = (0, 1)

    def evaluate(self, data: Data) -> Score:
        target = target_of(data)
        targets = [words for each in alternatives(target) if (words := _tokens(as_text(each)))]
        if not targets:
            raise ValueError(f"The target {shown(target)} holds no words. Score it with exact.")
        answer = _tokens(data.answer)
        if not answer:
            return Score(value=0.0, label=UNPARSED, reason="The output holds no words.")
        return Score(max(2 * (answer & each).total() / (answer.total() + each.total()) for each in targets))
