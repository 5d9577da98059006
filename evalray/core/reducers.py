"""The names of the ways to turn the epochs of a case into one value."""

import re

from evalray.core.errors import UsageError

VOTE = "vote"
"""Takes the verdict on the most common answer, which the counts of passes cannot give."""


class _Unasked(str):
    pass


UNASKED: str = _Unasked("mean")
"""The default wherever a reducer is taken: each task's own, or else the mean. It reads as "mean"."""

_DRAWN = re.compile(r"pass([@^])([1-9][0-9]{0,5})")


def is_asked(reducer: str) -> bool:
    return not isinstance(reducer, _Unasked)


def epochs_needed(reducer: str) -> int:
    if drawn := _DRAWN.fullmatch(reducer):
        return int(drawn[2])
    if reducer in ("mean", "any", "all", "majority", VOTE):
        return 1
    raise UsageError(
        f'There is no reducer "{reducer}". Choose from: mean, any, all, majority, vote, pass@K, pass^K, '
        "where K is a number, as in pass@5."
    )
