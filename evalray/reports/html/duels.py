"""Comparisons of two sides that the reader chooses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import comb

from evalray.core.errors import UsageError
from evalray.core.values import grouped
from evalray.reports.comparison_words import evaluator
from evalray.reports.html.sides import Side, cell_pairs
from evalray.results.compare import compare
from evalray.results.comparison import Comparison, Comparisons, Verdict
from evalray.results.view import DEFAULT_VIEW, View
from evalray.stats.paired import ALPHA
from evalray.store.tables import Tables

FLIPS = 10
MOST_WORK = 600_000
"""For the comparisons of one file, in outcomes read. The first is made whatever it takes."""
_WORK_OF_A_QUESTION = 4000
_WORK_OF_A_DUEL = 10_000
_UNPAIRED = (
    "No cell of the first has one clear counterpart in the second. Choose a model or a cell of each, "
    "on the same task or dataset."
)
_OPPOSITE: dict[Verdict, Verdict] = {"better": "worse", "worse": "better", "inconclusive": "inconclusive"}


@dataclass(frozen=True)
class Duel:
    candidate: str
    baseline: str
    found: Comparisons
    choices: int = 1
    """How many pairs the reader could have chosen, which the p-values allow for."""
    problem: str | None = None

    @property
    def correction(self) -> str:
        allowing = f" and Bonferroni's for the {self.choices:,} pairs on offer" if self.choices > 1 else ""
        return f"Holm's correction{allowing}"

    @property
    def mixed(self) -> bool:
        """Whether its rows are of several models, as when two runs are compared."""
        return len({(c.candidate_cell[1:], c.baseline_cell[1:]) for c in self.found.comparisons}) > 1

    @property
    def groups(self) -> list[list[Comparison]]:
        """The suite's verdict comes first. Those of one evaluator share an axis."""
        tasks = sorted(self.found.comparisons, key=lambda each: not each.headline)
        return list(filter(None, [self.found.suite, *grouped(tasks, evaluator).values()]))


def duel(
    candidate: Side,
    baseline: Side,
    tables: Tables,
    baseline_tables: Tables | None = None,
    *,
    view: View = DEFAULT_VIEW,
    sides: int = 2,
) -> Duel:
    """The reader picks two of `sides` after seeing their scores, so p-values allow for every pair.

    Bonferroni's factor needs no other pair's result, so a file and the viewer give the same figures.
    """
    choices, names = comb(sides, 2), (candidate.name, baseline.name)
    if not (pairs := cell_pairs(baseline, candidate)):
        return Duel(*names, Comparisons(comparisons=[]), problem=_UNPAIRED)
    try:
        found = compare(tables, baseline_tables, view=view, flips=FLIPS, pairs=pairs)
    except UsageError as error:
        return Duel(*names, Comparisons(comparisons=[]), problem=str(error))
    return Duel(*names, _changed(found, lambda each: _among(each, choices)), choices)


def _changed(found: Comparisons, change: Callable[[Comparison], Comparison]) -> Comparisons:
    return replace(
        found, suite=list(map(change, found.suite)), comparisons=list(map(change, found.comparisons))
    )


def _among(found: Comparison, choices: int) -> Comparison:
    if found.p_adjusted is None:
        return found
    p_adjusted = min(1.0, found.p_adjusted * choices)
    return replace(
        found, p_adjusted=p_adjusted, verdict=found.verdict if p_adjusted <= ALPHA else "inconclusive"
    )


def duels_of_a_file(
    sides: Sequence[Side], first: tuple[int, int], tables: Tables, view: View
) -> dict[tuple[int, int], Duel]:
    """By the places of the candidate and the baseline: `first`, then its baseline's others, then the best."""
    others = [pair for pair in combinations(range(len(sides)), 2) if set(pair) != set(first)]
    duels: dict[tuple[int, int], Duel] = {}
    work = 0
    for a, b in [first, *sorted(others, key=lambda pair: (first[1] not in pair, pair[1]))]:
        cells = [cell for pair in cell_pairs(sides[b], sides[a]) for cell in pair]
        work += sum((c.cases * c.epochs + _WORK_OF_A_QUESTION // 2) * len(c.evaluators) for c in cells)
        work += _WORK_OF_A_DUEL
        if duels and work > MOST_WORK:
            break
        duels[a, b] = duel(sides[a], sides[b], tables, view=view, sides=len(sides))
        duels[b, a] = _mirrored(duels[a, b])
    return duels


def _mirrored(duel: Duel) -> Duel:
    found = _changed(duel.found, _swapped)
    return replace(duel, candidate=duel.baseline, baseline=duel.candidate, found=found)


def _swapped(found: Comparison) -> Comparison:
    """Every test is symmetric. Of the flips, a page shows only the case and the result."""
    only = {"only_baseline": "only_candidate", "only_candidate": "only_baseline"}
    return replace(
        found,
        task=found.baseline_cell[0],
        baseline=found.candidate,
        candidate=found.baseline,
        baseline_cell=found.candidate_cell,
        candidate_cell=found.baseline_cell,
        baseline_mean=found.candidate_mean,
        candidate_mean=found.baseline_mean,
        delta=_negated(found.delta),
        ci_low=_negated(found.ci_high),
        ci_high=_negated(found.ci_low),
        wins=found.losses,
        losses=found.wins,
        baseline_crashes=found.candidate_crashes,
        candidate_crashes=found.baseline_crashes,
        verdict=_OPPOSITE[found.verdict],
        unpaired={only.get(cause, cause): count for cause, count in found.unpaired.items()},
        flips=[replace(flip, result="loss" if flip.result == "win" else "win") for flip in found.flips],
        settings=[replace(each, baseline=each.candidate, candidate=each.baseline) for each in found.settings],
    )


def _negated(value: float | None) -> float | None:
    return None if value is None else -value
