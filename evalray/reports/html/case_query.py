"""What the case browser asks of its source, and what it gets back.

A one-file report answers in JavaScript, from the cases that it holds (scripts/matching.js). The viewer
answers in DuckDB, at two addresses relative to the run's page. Both keep to the meanings given here.

    cases?FIELDS              a `CasePage`. FIELDS are those of `CaseQuery` that differ from their defaults.
    case?dataset=0&case=ID    one case, as `cases.shown_case` makes it, or status 404.

A cell is its place in the run's record, and a dataset is numbered by `selection.dataset_numbers`. The page's
element `#data` holds {"cells": [name], "evaluators": [name]}. A file's also holds "cases" and "totals".
The event `evalray:refresh` on `document` makes the browser read `#data` and ask again, keeping its state.

The outcomes *in scope* are those of `cell`, or else of `fails` and `passes`, or else all. The scores in scope
are theirs, by `evaluator` if one is named. Among these:

    a pass, a failure    a score whose `passed` is true, or false
    an error             an outcome whose status is not "ok", or a score whose status is "error"
    a merit              a score's `value`, negated if its direction is "minimize"
    a cell's pass rate   for one evaluator, passes / (passes + failures + the cell's task errors)
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, TypedDict, get_args
from urllib.parse import urlencode

from pydantic import NonNegativeInt, TypeAdapter

PAGE_SIZE = 50
LONGEST_PREVIEW = 200

Kind = Literal["all", "fail", "flip", "error", "pass"]
KINDS: tuple[Kind, ...] = get_args(Kind)

ALIKE = ("'\u2018\u2019\u02bc", '"\u201c\u201d', "-\u2010\u2011\u2013\u2014\u2212")
"""A search takes the characters of each group for one another."""


@dataclass(frozen=True, kw_only=True)
class CaseQuery:
    """A case is listed if it has an outcome in scope and meets every filter."""

    kind: Kind = "all"
    """fail: it has a failure. error: it has an error. pass: it has a pass, and neither of those.
    flip: for an evaluator in scope, the pass rates of two cells differ. `cell` does not narrow a flip."""
    cell: NonNegativeInt | None = None
    evaluator: str | None = None
    """The case has a score of this evaluator in scope, of any status."""
    fails: NonNegativeInt | None = None
    passes: NonNegativeInt | None = None
    """For an evaluator in scope, the cell `fails` has a lower pass rate than the cell `passes`, or, if either
    has no rate, a lower mean merit. One of the two without the other is ignored."""
    key: str | None = None
    value: str | None = None
    """`results.view.field_sql(key)` equals `value`. Without a value, the case lacks the field."""
    cause: str | None = None
    """An error in scope has this `causes.CAUSE_ID`."""
    search: str = ""
    """Each of `patterns` is found in one of the texts that an open case shows unfolded: its id, input and
    expected value, and the output, error, label and reason of the outcomes and scores in scope."""
    order: Literal["worst", "dataset"] = "worst"
    """dataset: by dataset, least position and id. worst: first by passes / (passes + failures + errors),
    which is 1 if there are none, and by mean merit with nulls last."""
    page: NonNegativeInt = 0
    """A page beyond the last gives the last."""

    @classmethod
    def parse(cls, parameters: Mapping[str, str]) -> Self:
        """Raises ValueError for a value that does not fit its field."""
        return TypeAdapter(cls).validate_python(dict(parameters))

    @property
    def pair(self) -> tuple[int, int] | None:
        return None if self.fails is None or self.passes is None else (self.fails, self.passes)

    @property
    def cells(self) -> tuple[int, ...] | None:
        """Those in scope, or None for all."""
        return self.pair if self.cell is None else (self.cell,)

    @property
    def patterns(self) -> list[str]:
        """A regular expression for each word, for DuckDB's `regexp_matches(text, pattern, 'i')`."""
        return ["".join(map(_pattern, word)) for word in self.search.split()]


def _pattern(character: str) -> str:
    alike = next((group for group in ALIKE if character in group), None)
    return f"[{alike}]" if alike else re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", character)


def searched_sql(column: str) -> str:
    """`input`, `expected` or `output` as a search reads it. Of a conversation, that is what was said."""
    said = f"nullif(array_to_string(json_extract_string({column}, '$[*].content'), chr(10)), '')"
    talks = f"""{column}_type = 'json' AND starts_with({column}, '[{{') AND contains({column}, '"role":')"""
    return f"CASE WHEN {talks} THEN coalesce({said}, {column}) ELSE {column} END"


class Tally(TypedDict):
    """A cell's outcomes of one case. Each counts once: as an error, or else a failure, or else a pass."""

    cell: int
    outcomes: int
    passed: int
    failed: int
    errors: int


class CaseRow(TypedDict):
    dataset: int
    id: str
    preview: str
    """The first `LONGEST_PREVIEW` characters of the input, as a search reads it."""
    tallies: list[Tally]
    """For each cell in scope that has an outcome, in the cells' order, by the scores in scope."""


class CasePage(TypedDict):
    counts: dict[Kind, int]
    """How many cases the query would list with each kind in place of its own."""
    page: int
    rows: list[CaseRow]


def address(
    *,
    dataset: int = 0,
    case: str | None = None,
    outcome: int | None = None,
    epoch: int | None = None,
    **filters: Any,
) -> str:
    """A link within a run's page. `filters` are fields of `CaseQuery`.

    `case` opens a case of `dataset`. `outcome` is a cell, whose outcome is brought into view and focused:
    that of `epoch`, or else its worst.
    """
    query = CaseQuery(**filters)
    chosen = {
        each.name: value for each in fields(query) if (value := getattr(query, each.name)) != each.default
    }
    place = {"dataset": dataset or None, "case": case, "outcome": outcome, "epoch": epoch}
    chosen |= {name: value for name, value in place.items() if value is not None}
    return f"#cases?{urlencode(chosen, errors='replace')}".removesuffix("?")
