"""Mathematical equivalence, by math-verify."""

import itertools
import threading
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from evalray.core.evaluator import NamedEvaluator
from evalray.core.extras import import_extra, require_extra
from evalray.core.score import Score
from evalray.evaluators.checks.conclusion import conclusion, is_delimited, with_powers_of_ten
from evalray.evaluators.targets import Data, alternatives, is_cut_off, shown, target_of, unparsed

_SECONDS = 5
_SMALL = 1e-3
_RELATIVE_ERROR = 1e-5


@dataclass(frozen=True)
class MathEqual(NamedEvaluator):
    """Passes when the answer's final expression equals the target's, however each is written."""

    name: str | None = field(default="math", kw_only=True)
    version = "2"
    score_bounds = (0, 1)

    def __post_init__(self) -> None:
        require_extra("math_verify", "math")

    def evaluate(self, data: Data) -> Score:
        library = import_extra("math_verify", "math")
        # Its time limit is a signal, which only the main thread can set.
        seconds = _SECONDS if threading.current_thread() is threading.main_thread() else None
        try:
            targets = [_target(library, each, seconds) for each in alternatives(target_of(data))]
            answer = _parse(library, conclusion(data.answer, is_cut_off(data)), seconds)
            if not answer:
                return unparsed("mathematical expression")
            passed = _any_equal(library, list(itertools.chain(*targets)), answer, seconds)
        except library.errors.TimeoutException:
            raise TimeoutError(f"math-verify could not decide within {_SECONDS} seconds.") from None
        expected = " or ".join(map(_written, targets))
        reason = f"Read {_written(answer)}, expected {expected}."
        return Score(passed=passed, reason=reason, answer=_spelt(answer))


def _spelt(answer: list[Any]) -> str:
    r"""As SymPy prints it, so that `\frac12` and `1/2` are one answer."""
    try:
        return str(answer[0])
    except Exception:  # SymPy cannot print all that it can parse.
        return str(answer[-1])


def _parse(library: Any, text: str, seconds: int | None) -> list[Any]:
    """The expression, if it can be read, and then its text."""
    try:
        return list(library.parse(with_powers_of_ten(text), parsing_timeout=seconds, raise_on_error=True))
    except Exception:  # SymPy raises all kinds on what a model writes. A timeout is no Exception.
        return []


def _target(library: Any, target: Any, seconds: int | None) -> list[Any]:
    text = format(Decimal(str(target)), "f") if isinstance(target, float) else str(target)
    # Datasets hold bare LaTeX, in which math-verify would read 2\sqrt{3} as 2.
    if "####" in text and "\\boxed" not in text:
        text = conclusion(text, cut_off=False)
    elif not is_delimited(text):
        text = f"\\boxed{{{text}}}"
    found = _parse(library, text, seconds)
    if not found:
        raise ValueError(f"The target {shown(target)} holds no expression. Check the field in --target.")
    return found


def _any_equal(library: Any, targets: list[Any], answers: list[Any], seconds: int | None) -> bool:
    """A timeout is raised only if no other pair is equal, since it does not show the answer to be wrong."""
    timeout = None
    for target, answer in itertools.product(targets, answers):
        try:
            equal = library.verify(target, answer, timeout_seconds=seconds, raise_on_error=True)
            if equal and library.utils.timeout(seconds)(_small_values_agree)(target, answer):
                return True
        except library.errors.TimeoutException as error:
            timeout = error
        except Exception:  # Expressions that SymPy cannot compare are unequal to math-verify too.
            continue
    if timeout is not None:
        raise timeout
    return False


def _small_values_agree(target: Any, answer: Any) -> bool:
    """math-verify rounds to six decimals, so that all numbers near 0 are equal to it."""
    left, right = _values(target), _values(answer)
    if any(getattr(each, "is_FiniteSet", False) for each in (target, answer)):
        left, right = sorted(left, key=abs), sorted(right, key=abs)
    # An equation may have a number on its left too, so the two are aligned at their ends.
    for one, other in zip(reversed(left), reversed(right), strict=False):
        size = max(abs(one), abs(other))
        if size < _SMALL and abs(one - other) > size * _RELATIVE_ERROR:
            return False
    return True


def _values(parsed: Any) -> list[Any]:
    """The finite numbers that an expression is or lists."""
    if getattr(parsed, "is_Matrix", False):
        return [value for each in parsed for value in _values(each)]
    if not hasattr(parsed, "as_coeff_Mul"):  # A set, a tuple, an interval or a relation.
        return [value for each in getattr(parsed, "args", ()) for value in _values(each)]
    if parsed.free_symbols:
        return []
    try:
        value = parsed.doit().evalf(strict=True)
    except ArithmeticError:  # SymPy cannot tell it from 0.
        return [0]
    return [value] if value.is_number and value.is_finite else []


def _written(parsed: list[Any]) -> str:
    # Printing an expression evaluates it, which may never end.
    return shown(parsed[-1]) if isinstance(parsed[-1], str) else "an expression"
