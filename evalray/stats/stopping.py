"""The rules that say, at one look, what is settled. Each keeps its error rate over all looks together."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import numpy as np

from evalray.stats.intervals import student
from evalray.stats.sequential import Draws, Floats, refutes

Name = TypeVar("Name", bound=Hashable)


class Race(Generic[Name]):
    """Finds the highest mean. It must be shown every look in turn.

    Each entrant has one gambler, who bets that whichever rival led at the last look is the better. Against
    the best entrant every such bet is at most fair, so `alpha` is not divided by the number of entrants. It
    is halved, since a tie of two can be called in either direction, and a margin is a second way to err.
    """

    def __init__(self, entrants: Sequence[Name], margin: float, alpha: float) -> None:
        self.running = list(entrants)
        self._margin = margin
        self._alpha = alpha / 2
        self._margin_alpha = alpha / 2 / max(len(entrants) - 1, 1)
        self._ranking = list(entrants)
        self._winnings: dict[Name, Floats] = {}
        self._seen = 0

    def look(self, draws: Mapping[Name, Draws]) -> list[Name]:
        """Takes the same draws of each entrant that is running, and returns those that can stop."""
        if len(self.running) < 2:
            return []
        for name in self.running:
            rival = next(each for each in self._ranking if each != name)
            won = draws[rival].minus(draws[name]).winnings(0, self._seen)
            self._winnings[name] = self._winnings.get(name, 0) + won
        means = {name: draws[name].mean() for name in self.running}
        ranking = sorted(self.running, key=lambda name: math.inf if (m := means[name]) is None else -m)
        leader, *others = ranking
        # The margin only ends the race. To drop entrants by it along the way would let margins add up.
        leads = (draws[leader].minus(draws[name]) for name in others)
        if self._margin and all(lead.exceeds(-self._margin, self._margin_alpha) for lead in leads):
            beaten = others
        else:
            beaten = [name for name in others if refutes(self._winnings[name], self._alpha)]
        self.running = [name for name in self.running if name not in beaten]
        self._ranking, self._seen = [name for name in ranking if name not in beaten], len(draws[leader])
        return beaten


def is_narrow(draws: Draws, width: float, alpha: float) -> bool:
    """Whether `draws.interval(alpha)` is at most this wide."""
    mean = draws.mean()
    # Most looks end here, at the cost of one bet and not of a search for both ends.
    if mean is None or not draws.exceeds(mean - width, alpha / 2):
        return False
    low, high = draws.interval(alpha)
    return high - low <= width


def threshold_verdict(draws: Draws, floor: float, alpha: float) -> Literal["passed", "failed"] | None:
    """Where higher is better. A mean that equals its floor is settled only by the whole run."""
    if draws.exceeds(floor, alpha / 2):
        return "passed"
    return "failed" if draws.negated().exceeds(-floor, alpha / 2) else None


@dataclass(frozen=True)
class RegressionTest:
    """Foretells the regression gate, which goes by the whole run's paired interval and not by its mean."""

    margin: float
    heaviest: float
    """The largest share of the population that one draw has."""

    def verdict(self, gains: Draws, alpha: float) -> Literal["passed", "regressed"] | None:
        """`gains` are the candidate's paired differences from the baseline, where higher is better."""
        losses, each = gains.negated(), alpha / 4
        if gains.exceeds(-self.margin, each):
            return "passed" if gains.exceeds(self.reach(gains, each) - self.margin, each) else None
        if losses.exceeds(self.margin, each):
            return "regressed" if losses.exceeds(self.reach(gains, each) + self.margin, each) else None
        return None

    def reach(self, gains: Draws, alpha: float) -> float:
        """The furthest that the whole run's interval can lie from its mean."""
        counted = gains.counted
        paired = Draws(counted, counted, np.ones_like(counted), gains.weights, gains.population)
        share = paired.lower_bound(alpha)
        if share <= 2 * self.heaviest:
            return math.inf
        return widest_reach(gains.squared().upper_bound(alpha), self.heaviest / share, gains.most)


def widest_reach(mean_square: float, heaviest: float, span: float) -> float:
    """Bounds half the width of every interval in `paired`, for differences of at most `span`.

    The first term is Student's half-width at its largest. The second is the room for unseen cases.
    """
    factor = student(0, 1, 1 / heaviest - 1)[1]
    return factor * math.sqrt(mean_square * heaviest / (1 - heaviest)) + factor**2 * heaviest * span
