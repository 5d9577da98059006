"""Describes a stream of JSON values: as numbers, as categories, or by their count alone."""

import math
from array import array
from collections import Counter
from typing import Any, Literal

import numpy as np

Kind = Literal["numeric", "categorical", "unsupported"]

_OF_NUMBERS = {"avg": np.mean, "sum": np.sum, "min": np.min, "max": np.max, "std": np.std}
MISSES = {"precision": (1.0, 0.0), "recall": (0.0, 1.0), "f1": (0.5, 0.5)}
"""How much a false positive and a false negative weigh against a true positive."""

MEASURES = (*_OF_NUMBERS, "count", "median", *MISSES)


def share_of_hits(name: str, hits: int, false_positives: int, false_negatives: int) -> float | None:
    """Precision, recall or F1."""
    total = hits + MISSES[name][0] * false_positives + MISSES[name][1] * false_negatives
    return hits / total if total else None


class Tally:
    """Holds eight bytes for each number, which exact percentiles need, and a counter for each category."""

    def __init__(self) -> None:
        self.count = 0
        self.categories: Counter[str | bool] = Counter()
        self._numbers = array("d")

    def add(self, value: Any) -> None:
        self.count += 1
        if isinstance(value, str | bool):
            self.categories[value] += 1
        elif isinstance(value, int | float):
            self._numbers.append(value)

    @property
    def kind(self) -> Kind:
        if len(self._numbers) == self.count:
            return "numeric"
        alike = len(set(map(type, self.categories))) == 1
        return "categorical" if alike and self.categories.total() == self.count else "unsupported"

    def modes(self) -> list[str | bool]:
        most = max(self.categories.values(), default=0)
        return sorted(category for category, count in self.categories.items() if count == most)

    def numbers(self) -> np.ndarray:
        """The numbers, with True as 1 and False as 0."""
        booleans = np.repeat([1.0, 0.0], [self.categories[True], self.categories[False]])
        return np.concatenate([np.frombuffer(self._numbers), booleans])

    def measure(self, name: str) -> float | None:
        """One of `MEASURES`, or a percentile such as `p95`. None where the values do not define it."""
        if name == "count":
            return self.count
        if name in MISSES:
            return share_of_hits(name, *(self.categories[label] for label in ("tp", "fp", "fn")))
        numbers = self.numbers()
        if not self.count or len(numbers) < self.count:
            return None
        # Sorted, so that rounding does not depend on the order in which rows were stored.
        numbers.sort()
        if name in _OF_NUMBERS:
            return float(_OF_NUMBERS[name](numbers))  # type: ignore[operator]
        return float(np.percentile(numbers, 50 if name == "median" else float(name[1:])))


def is_measure(name: str) -> bool:
    try:
        percent = float(name[1:]) if name.startswith("p") else math.nan
    except ValueError:
        percent = math.nan
    return name in MEASURES or 0 <= percent <= 100
