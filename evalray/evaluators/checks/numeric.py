"""The evaluator for answers that are numbers."""

import math
import re
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

from evalray.core.errors import check_number
from evalray.core.evaluator import NamedEvaluator
from evalray.core.score import Score
from evalray.evaluators.checks.final_number import final_number, target_number
from evalray.evaluators.checks.numbers import Number, with_decimal_points
from evalray.evaluators.targets import Data, alternatives, check_flag, is_cut_off, shown, target_of, unparsed

_EITHER_WAY = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_HAS_DECIMAL_COMMA = re.compile(r"\d,\d\d?(?!\d)")


@dataclass(frozen=True)
class Numeric(NamedEvaluator):
    """Passes when the answer's final number is within `tolerance` of the target's."""

    tolerance: float = 0
    decimal_comma: bool = False
    name: str | None = field(default="numeric", kw_only=True)
    version = "2"
    score_bounds = (0, 1)

    def __post_init__(self) -> None:
        check_number("tolerance", self.tolerance, 0, math.inf, "a number that is 0 or more")
        check_flag("decimal_comma", self.decimal_comma)

    def evaluate(self, data: Data) -> Score:
        targets = [_target_number(target, self.decimal_comma) for target in alternatives(target_of(data))]
        text = with_decimal_points(data.answer) if self.decimal_comma else data.answer
        answer = final_number(text, is_cut_off(data))
        if answer is None:
            hint = ". For decimal commas, set decimal_comma=true" if _HAS_DECIMAL_COMMA.search(text) else ""
            return unparsed(f"final number{hint}")
        # Through its text, so that 0.01 is one hundredth and not the float nearest to it.
        tolerance = Fraction(str(self.tolerance)) if self.tolerance else 0
        passed = any(_distance(answer, target) <= tolerance for target in targets)
        expected = " or ".join(shown(target.text) for target in targets)
        reason = f"Read {shown(answer.text)}, expected {expected}."
        return Score(passed=passed, reason=reason, answer=_spelt(answer.value * answer.scale))


def _spelt(value: Fraction) -> str:
    # Through Decimal, since `str` refuses an integer of thousands of digits.
    return f"{Decimal(value.numerator)}/{Decimal(value.denominator)}".removesuffix("/1")


def _target_number(target: Any, decimal_comma: bool) -> Number:
    text = str(target)
    if decimal_comma and isinstance(target, str):
        # Translated benchmarks often keep their targets in English notation.
        if _EITHER_WAY.fullmatch(text.strip()):
            raise ValueError(
                f"The target {shown(target)} may hold thousands or decimals. "
                "Store it as a number, or write it with no separator or with a fourth decimal."
            )
        text = with_decimal_points(text)
    number = target_number(text) if isinstance(target, str | int | float) else None
    if number is None:
        raise ValueError(
            f"The target {shown(target)} holds no final number. Check the field in --target. "
            "An expression needs the evaluator math, and a decimal comma needs decimal_comma=true."
        )
    return number


def _distance(answer: Number, target: Number) -> Fraction:
    as_written = abs(answer.value - target.value)
    if answer.scale == target.scale:
        return as_written
    scaled = abs(answer.value * answer.scale - target.value * target.scale)
    # A bare 50 may be given for "50%", and so may 0.5.
    return min(as_written, scaled) if 1 in (answer.scale, target.scale) else scaled
