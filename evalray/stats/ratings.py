"""Bradley-Terry ratings, with intervals from resampled cases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Game = tuple[int, int, float]
"""Two entrants, and what the first of them took: 1, 0, or 0.5 for a tie."""

CENTRE = 1000.0
SCALE = 400 / math.log(10)
"""As in chess, a lead of 400 points stands for odds of ten to one."""
_RESAMPLES = 1000
_MOST_STEPS = 200


@dataclass(frozen=True)
class Rated:
    rating: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    note: str | None = None
    reaches: int = 0
    """To how many entrants a chain of its wins leads. It ranks those that have no rating."""


def strengths(wins: Floats) -> Floats:
    """The most likely log-strengths, with mean 0. `wins[i, j]` is how often i beat j.

    They exist only if each entrant leads to every other by a chain of wins.
    """
    games, found = wins + wins.T, np.zeros(len(wins))
    for _ in range(_MOST_STEPS):
        chance = 1 / (1 + np.exp(found - found[:, None]))
        weight = games * chance * chance.T
        # Newton's step. Adding 1 everywhere pins the mean, which the likelihood leaves free.
        step = np.linalg.solve(np.diag(weight.sum(1)) - weight + 1, (wins - games * chance).sum(1))
        longest = np.abs(step).max()
        found += step / max(1, longest)
        if longest < 1e-9:
            return found
    raise ArithmeticError("The ratings did not converge.")


def rate(entrants: int, cases: Sequence[tuple[Sequence[Game], int]], seed: int = 0) -> list[Rated]:
    """`cases` has the games of a case, and how many cases went just so."""
    from scipy.sparse import coo_array

    taken = [
        (share, winner * entrants + loser, number)
        for number, (games, _) in enumerate(cases)
        for first, second, value in games
        for winner, loser, share in ((first, second, value), (second, first, 1 - value))
    ]
    if not taken:
        return [Rated(note="There is no verdict yet.")] * entrants
    shares, places, numbers = zip(*taken, strict=True)
    by_case = coo_array((shares, (places, numbers)), shape=(entrants**2, len(cases))).tocsr()
    counts = np.array([count for _, count in cases])
    wins = (by_case @ counts).reshape(entrants, entrants)
    reach = _reach(wins)
    linked = reach & reach.T
    rated = np.flatnonzero(linked[linked.sum(1).argmax()])
    found = [Rated(note=_why_unrated(wins, each), reaches=int(row.sum())) for each, row in enumerate(reach)]
    if len(rated) < 2:
        return found
    among, random = np.ix_(rated, rated), np.random.default_rng(seed)
    draws = np.full((_RESAMPLES, len(rated)), np.nan)
    for draw in draws if counts.sum() > 1 else ():
        again = by_case @ random.multinomial(counts.sum(), counts / counts.sum())
        if _reach(part := again.reshape(entrants, entrants)[among]).all():
            draw[:] = strengths(part)
    # A resample without ratings might lie at either end, so it counts against both.
    lows = np.quantile(np.where(np.isnan(draws), -np.inf, draws), 0.025, axis=0, method="lower")
    highs = np.quantile(np.where(np.isnan(draws), np.inf, draws), 0.975, axis=0, method="higher")
    for entrant, *figures in zip(rated, strengths(wins[among]), lows, highs, strict=True):
        rating, low, high = (float(CENTRE + SCALE * each) for each in figures)
        if not math.isfinite(high - low):
            own = Rated(rating, note="Too few cases went each way for an interval.")
        elif high - low < 1e-6:
            own = Rated(rating, note="The cases all went alike, so resampling gives no interval.")
        else:
            own = Rated(rating, low, high)
        found[entrant] = replace(own, reaches=found[entrant].reaches)
    return found


def _reach(wins: Floats) -> NDArray[np.bool_]:
    """For each two entrants, whether a chain of wins or ties leads from the first to the second."""
    reach = (wins > 0) | np.eye(len(wins), dtype=bool)
    for _ in range(len(wins).bit_length()):
        reach = reach @ reach
    return reach


def _why_unrated(wins: Floats, entrant: int) -> str:
    won, lost = wins[entrant].any(), wins[:, entrant].any()
    if won and lost:
        return "No rating fits, as no chain of wins or ties leads both to and from a rated entrant."
    if won or lost:
        return f"No finite rating fits, as every comparison was {'won' if won else 'lost'}."
    return "There is no verdict yet."
