"""How a run is told to stop early. The engine knows no statistics: it follows an order and passes scores on.

A draw is a case, or a cluster of cases, with all their epochs. Draws have ranks from 0, which the cells of
a run share. A prefix of n is the draws whose rank is below n.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

CellKey = tuple[str, str, str]

TOLD = ("task", "model", "variant", "case_id", "epoch", "evaluator", "status", "value", "passed")
"""The columns of the score rows that a steering is told."""

# The store's types, which lie above this package.
Folder_contra = TypeVar("Folder_contra", contravariant=True)
RunRecord_contra = TypeVar("RunRecord_contra", contravariant=True)
Stopping_co = TypeVar("Stopping_co", covariant=True)


@dataclass(frozen=True, eq=False)
class Course:
    """How one cell takes part."""

    ranks: "NDArray[np.int64]"
    """The rank of each case's draw, by its position in the dataset. A cell need not have every rank."""
    needs: Collection[str]
    """The evaluators whose scores decide, by their own names and not those of their figures. May be empty."""


@dataclass(frozen=True)
class Standing:
    reached: int
    """The prefix of which every cell that has not stopped has told all that is needed."""
    next_look: int
    """The prefix before which nothing more can be decided. All of it is needed, so it may start at once."""
    stopped: Mapping[CellKey, int]
    """The cells that need no more rows, each with the prefix at which that was decided."""
    settled: bool
    """No cell needs any more. Every cell that has a course is then among the stopped."""


class Steering(Protocol[Folder_contra, RunRecord_contra, Stopping_co]):
    """What it decides depends on the rows alone, and never on when or in what order they were told.

    It serves one launch, and is called from one thread at a time.
    """

    def begin(self, folder: Folder_contra, record: RunRecord_contra) -> Mapping[CellKey, Course]:
        """Called once the cases are in the folder, and before anything else in it changes. It may refuse.

        `record` has the cells and groups that the run will have, and the `stopping` of the launch before.
        Every cell needs a course but a `kept` one, which has its stored rows and will get no others.
        """

    def tell(self, scores: "pa.Table") -> None:
        """Takes committed rows, one for each figure, with the columns `TOLD`: the stored ones, then new ones.

        A row may come twice, and may be of any cell, evaluator or rank. No row that is due again is told.
        """

    def standing(self) -> Standing:
        """Called after each few tables, several times a second."""

    def stopping(self) -> Stopping_co:
        """What run.json should say now: after `begin`, and when the run is settled or has no work left."""
