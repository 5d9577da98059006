"""The evaluator for multiple-choice answers."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

from evalray.core.errors import UsageError
from evalray.core.evaluator import NamedEvaluator
from evalray.core.score import Score
from evalray.evaluators.checks.statements import Firmness, Statement, by_precedence, statements
from evalray.evaluators.targets import Data, alternatives, is_cut_off, shown, target_of, unparsed

_MARKUP = re.compile(
    r"\\(?:text[a-z]{0,2}|math[a-z]{2})\b|\\[()\[\]]|[*_`$#{}\"“”«»「」【】]|</?(?:strong|b)>"
)
_CLOSING_TAG = re.compile(r"</\w{1,20}>")
_BOX = re.compile(r"\\(?:boxed|fbox)")
# Arabic and Bengali count options in their own letters, and Cyrillic has two that look like A and C.
# Its Ve is left out, since it looks like B and comes third.
_NATIVE = dict(zip("\u0623\u0628\u062c\u062f\u0995\u0996\u0997\u0998\u0410\u0421", "ABCDABCDAC", strict=True))
_NATIVE_LETTER = re.compile(rf"(?<![^\s(:])[{''.join(_NATIVE)}](?=\)|\.?[ ]*+$)", re.MULTILINE)
_OPTION_WORD = "option|choice|letter|opción|opção|opzione|letra|вариант"
_OPTION = rf"(?i:(?:(?:l[ao]|die|the)\s|l')?(?:(?:{_OPTION_WORD})\s)?|选项|選項)"
_WORD_GOES_ON = r"[A-Za-z\u00c0-\u024f\u1e00-\u1eff\d+]|[-'.\u2019][A-Za-zà-ÿ\d]"
_LETTER = rf"{_OPTION}[(\[']?(?P<letter>[A-Za-z])(?!{_WORD_GOES_ON})"
_STATED = re.compile(rf"[\s:=-]{{0,20}}+(?:(?i:therefore|thus|clearly|also|donc),?\s)?{_LETTER}")
_JUDGED = re.compile(
    rf"(?<![\w']){_LETTER}[)\]]? (?:is (?:the )?(?:correct|right|best)|ist (?:richtig|korrekt))\b"
)
_ALONE = re.compile(rf"{_LETTER}[)\]']?[.:!。]?")
_LISTED = re.compile(r"^[ ]{0,8}[(\[]?([A-Z])[)\].:](?:\s|$)", re.MULTILINE)
_RULED_OUT = re.compile(r"[)\].:]? (?:is (?:not|wrong|incorrect|too)\b|ist (?:nicht|falsch|zu)\b)")
_LAST_WORD = re.compile(r"(?<![A-Za-z])([A-Z])[)\].。]{0,2}$")
# "A" and "I" are words too, and any small letter may begin a phrase.
_PROSE = re.compile(r" (?!(?:is|because|since|as|which|ist|und|est|et|es|porque|car|weil)\b)[a-zà-ÿ\d]")
_SECOND = re.compile(
    r"[)\]]?(?:, ?|,? (?:or|and|&|oder|und|ou|et|[oye]|или|и|atau|dan) | ?[/、和或と] ?)"
    r"\(?([A-Z])(?![A-Za-z\d'à-ÿ]| (?!(?:or|and|are)\b)[a-z])"
)


@dataclass(frozen=True)
class Choice(NamedEvaluator):
    """Passes when the letter that the answer settles on is the target."""

    letters: str = "ABCDEFGHIJ"
    name: str | None = field(default="choice", kw_only=True)
    version = "2"
    score_bounds = (0, 1)

    def __post_init__(self) -> None:
        if not (isinstance(self.letters, str) and re.fullmatch("[A-Z]+", self.letters)):
            raise UsageError(f"letters is {shown(self.letters)}. Give capital letters, such as ABCD.")

    def evaluate(self, data: Data) -> Score:
        targets = [self._target_letter(target) for target in alternatives(target_of(data))]
        letter = _chosen(data.answer, self.letters, is_cut_off(data))
        if letter is None:
            return unparsed("single choice")
        reason = f"Read {letter}, expected {' or '.join(targets)}."
        return Score(passed=letter in targets, reason=reason, answer=letter)

    def _target_letter(self, target: Any) -> str:
        letter = _chosen(target, self.letters) if isinstance(target, str) else None
        if letter is None:
            raise ValueError(
                f"The target {shown(target)} is none of the letters {self.letters}. "
                "Turn an index or an option's text into its letter in the dataset, or set `letters`."
            )
        return letter


def _chosen(text: str, letters: str, cut_off: bool = False) -> str | None:
    text = _MARKUP.sub("", text.replace("final_answer", "answer"))
    if not text.isascii():
        text = _NATIVE_LETTER.sub(lambda each: _NATIVE[each[0]], unicodedata.normalize("NFKC", text))
    text = _CLOSING_TAG.sub("\n", text).strip()
    found = [*statements(text), *(Statement(*box.span()) for box in _BOX.finditer(text))]
    stated: list[re.Match[str]] = []
    supposed: list[re.Match[str]] = []
    for each in by_precedence(text, sorted(found, key=lambda each: each.end)):
        if match := _STATED.match(text, each.end):
            (supposed if each.firmness is Firmness.CONDITIONAL else stated).append(match)
    if settled := _named(stated, letters) or _named(list(_JUDGED.finditer(text))[::-1], letters):
        return settled[0]
    # Later in a reply that was cut off, a letter is only the option that it had come to.
    letter = _unannounced(text.partition("\n")[0] if cut_off else text)
    if letter is None and not cut_off and len(guesses := set(_named(supposed, letters))) == 1:
        return guesses.pop()
    return letter if letter and letter in letters else None


def _named(matches: list[re.Match[str]], letters: str) -> list[str | None]:
    """The option that each match names, if any. None stands for several, as in "A or C"."""
    found: list[str | None] = []
    for match in matches:
        text, letter, end = match.string, match["letter"], match.end("letter")
        if letter.upper() not in letters or _RULED_OUT.match(text, end):
            continue
        if (second := _SECOND.match(text, end)) and second[1] in letters:
            found.append(None)
        elif not ((letter in "AI" or letter.islower()) and _PROSE.match(text, end)):
            found.append(letter.upper())
    return found


def _unannounced(text: str) -> str | None:
    first_line, last_line = text.partition("\n")[0], text.rpartition("\n")[2]
    if alone := _ALONE.fullmatch(last_line.strip()):
        return alone["letter"].upper()
    listed = {each[1]: each.end(1) for each in _LISTED.finditer(text)}
    if len(listed) == 1:
        [(letter, end)] = listed.items()
        # Another letter that ends a later line may be the answer, in words that are not known here.
        last = _LAST_WORD.search(last_line) if "\n" in text[end:] else None
        is_rival = last and last[1] != letter and ":" in last_line[-6:]
        return None if is_rival or _RULED_OUT.match(text, end) else letter
    alone = _ALONE.fullmatch(first_line.strip())
    return alone["letter"].upper() if alone else None
