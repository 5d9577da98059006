"""The comparisons that a page offers."""

from dataclasses import replace

import pytest

import evalray
from evalray.reports.html import duels
from evalray.reports.html.sides import rivals
from evalray.results.view import View
from evalray.store.folder import Folder
from evalray.store.tables import Tables
from tests.reports.html.sweeps import Parsed, judge, new, old, page_of, two_tasks
from tests.support.runs import numbered

pytestmark = pytest.mark.slow


def test_a_mirrored_comparison_is_the_one_that_is_made_the_other_way_round():
    two_tasks()
    tables = Tables(Folder("out"))
    sides = rivals(tables.record.cells)
    [mirrored] = duels.duels_of_a_file(sides, (0, 1), tables, View())[1, 0].found.comparisons
    [made] = duels.duel(sides[1], sides[0], tables).found.comparisons
    assert {(f.case_id, f.result) for f in mirrored.flips} == {(f.case_id, f.result) for f in made.flips}
    assert (mirrored.ci_low, mirrored.ci_high) == pytest.approx((made.ci_low, made.ci_high))
    assert replace(mirrored, flips=made.flips, ci_low=made.ci_low, ci_high=made.ci_high) == made


def test_a_file_with_too_many_pairs_keeps_the_first_and_still_allows_for_all(monkeypatch):
    def silent(case):
        return ""

    monkeypatch.setattr(duels, "MOST_WORK", 0)
    evalray.evaluate([silent, new, old], numbered(8), [judge], out="out", engine="inline")
    page = Parsed(page_of())
    assert [value for name, value in page.attributes if name == "data-pair"] == ["0 1", "1 0", "same", ""]
    assert "old against new" in page.section("comparisons")
    assert "for the 3 pairs on offer" in page.section("comparisons")
