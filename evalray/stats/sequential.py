"""What a random prefix of a dataset says about the whole, with a confidence that holds at every look.

To test "the whole dataset's mean is at most m", a gambler stakes a fixed share of their wealth on each
draw, at odds that are fair if the claim is true. By Ville's inequality, a true claim lets the wealth reach
1/alpha with a probability of at most alpha, however long the game is watched. See Waudby-Smith and Ramdas,
"Confidence sequences for sampling without replacement" (2020) and "Estimating means of bounded random
variables by betting" (2024).
"""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_LARGEST_STAKE = 0.9
_LOOKS_GROW_BY = 1.04
_ROUNDING = 1e-9
_HALVINGS = 17


def order_keys(seed: int, task: str, names: Iterable[str], weights: Floats) -> Floats:
    """Sorted by these keys, draws come without replacement, each with a chance in proportion to its weight.

    A key depends on nothing but the arguments, so the order of a file does not matter.
    """
    start = hashlib.blake2b(f"{seed}:{len(task)}:{task}".encode(errors="surrogatepass"), digest_size=8)

    def hashed(name: str) -> bytes:
        state = start.copy()
        state.update(name.encode(errors="surrogatepass"))
        return state.digest()

    bits = np.frombuffer(b"".join(map(hashed, names)), "<u8")
    keys: Floats = -np.log(((bits >> 12) + 0.5) / 2.0**52) / weights
    return keys


def looks(population: int) -> Iterator[int]:
    """The lengths of prefix at which to decide. They are fixed, so a decision does not depend on timing."""
    at = 1
    while at < population:
        yield at
        at = max(at + 1, int(at * _LOOKS_GROW_BY))
    yield population


@dataclass(frozen=True)
class Draws:
    """The first draws of the order, each a case or a cluster with all its epochs."""

    low: Floats
    high: Floats
    """Each draw's value. The two differ where part of it is unknown, as after an evaluator's error."""
    counted: Floats
    """The share of each draw that enters the mean. A case that is not applicable does not."""
    weights: Floats
    """Each draw's share of the population, as given to `order_keys`. Those of all draws add up to 1."""
    population: int
    least: float = 0.0
    most: float = 1.0
    """No draw, seen or unseen, has a value outside these."""

    def __len__(self) -> int:
        return len(self.weights)

    def first(self, count: int) -> "Draws":
        cut = slice(count)
        return replace(
            self, low=self.low[cut], high=self.high[cut], counted=self.counted[cut], weights=self.weights[cut]
        )

    def negated(self) -> "Draws":
        return replace(self, low=-self.high, high=-self.low, least=-self.most, most=-self.least)

    def minus(self, other: "Draws") -> "Draws":
        """The paired differences. A draw of which the two count unlike shares could go either way."""
        least, most, alike = self.least - other.most, self.most - other.least, self.counted == other.counted
        return replace(
            self,
            low=np.where(alike, self.low - other.high, least),
            high=np.where(alike, self.high - other.low, most),
            counted=np.maximum(self.counted, other.counted),
            least=least,
            most=most,
        )

    def squared(self) -> "Draws":
        high = np.maximum(self.low**2, self.high**2)
        return replace(
            self, low=np.zeros_like(high), high=high, least=0.0, most=max(-self.least, self.most) ** 2
        )

    def mean(self) -> float | None:
        """Of the draws so far, with what is unknown taken at its lowest."""
        # A heavy draw tends to come early, so its weight counts in full only once all are seen.
        sizes = self.counted * (self.weights if len(self) == self.population else 1)
        return float(self.low @ sizes / sizes.sum()) if sizes.any() else None

    def exceeds(self, limit: float, alpha: float) -> bool:
        """The whole mean is shown to be above `limit`. If it is not, any look says so with chance `alpha`."""
        if not self.least <= limit < self.most or not len(self):
            return limit < self.least
        return refutes(self.winnings(limit), alpha)

    def winnings(self, limit: float, start: int = 0) -> Floats:
        """For each stake, the log of what bets from `start` on have made of 1, against "at most `limit`"."""
        stakes, span = _stakes(self.population), self.most - self.least
        claimed = (limit - self.least) / span
        # A value equal to the claim moves neither side of it, just as one that is left out.
        values = self.counted * (self.low - self.least) / span + (1 - self.counted) * claimed
        seen = np.cumsum(self.weights * values)
        if seen[-1] > claimed + _ROUNDING:
            return np.full(len(stakes), np.inf)
        left = 1 - np.cumsum(self.weights) + self.weights
        fair = np.clip((claimed - seen + self.weights * values) / left, _ROUNDING, 1)
        gains = (values / fair - 1)[start:]
        return np.array([np.log1p(stake * gains).sum() for stake in stakes])

    def lower_bound(self, alpha: float) -> float:
        shown, unshown = self.least, self.most
        for _ in range(_HALVINGS):
            middle = (shown + unshown) / 2
            shown, unshown = (middle, unshown) if self.exceeds(middle, alpha) else (shown, middle)
        return shown

    def upper_bound(self, alpha: float) -> float:
        return 0.0 - self.negated().lower_bound(alpha)

    def interval(self, alpha: float) -> tuple[float, float]:
        """Holds the whole mean at every look at once, but for a chance of `alpha`."""
        return self.lower_bound(alpha / 2), self.upper_bound(alpha / 2)


def refutes(winnings: Floats, alpha: float) -> bool:
    return bool(np.logaddexp.reduce(winnings) >= math.log(len(winnings) / alpha))


def _stakes(population: int) -> list[float]:
    """The wealth is split evenly among these. A smaller stake could not pay off before the dataset ends."""
    return [_LARGEST_STAKE / 2**halved for halved in range(math.ceil(math.log2(population) / 2) + 1)]
