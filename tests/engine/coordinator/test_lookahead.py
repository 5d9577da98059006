from dataclasses import replace

from evalray.engine.coordinator.protocol import Bounds, Unit, task_group
from tests.engine.coordinator.driving import Driven


def ranked(lane, cell, *ranks):
    return [Unit(f"{lane}{rank}", cell, lane, (("file", range(4)),), rank=rank) for rank in ranks]


def test_units_are_dealt_by_rank_up_to_the_horizon():
    run = Driven(ranked("x", 0, 0, 1, 2, 8) + ranked("y", 1, 0, 4, 8))
    run.steer(Bounds(8))

    assert [run.take() for _ in range(6)] == ["x0", "y0", "x1", "x2", "y4", None]
    assert run.claim("a", frozenset()).held_back

    run.steer(Bounds(9))
    assert {run.take(), run.take()} == {"x8", "y8"}


def test_a_stopped_cell_gets_no_units_and_is_no_failure():
    run = Driven(ranked("x", 0, 0, 4) + ranked("y", 1, 0, 4))
    run.steer(Bounds(100, stopped=frozenset({0})))

    assert [run.take() for _ in range(3)] == ["y0", "y4", None]
    assert run.report().dropped == {task_group(0)} and not run.status().dropped


def test_scores_are_handed_over_once():
    run = Driven()
    run.report("a", score_rows=[b"1"])
    run.report("b", score_rows=[b"2"])

    assert [run.steer(Bounds(1)), run.steer(Bounds(1))] == [[b"1", b"2"], []]


def test_a_pipeline_ends_when_the_scores_that_it_waits_for_cannot_come():
    run = Driven(ranked("x", 0, 0, 4))
    run.steer(Bounds(4))
    run.take()
    run.now += 20
    run.steer(Bounds(4))
    assert not run.claim("a", frozenset()).exhausted

    run.report(closed=["x0"], idle=True)
    run.now += 3
    run.steer(Bounds(4))
    assert run.claim("a", frozenset()).exhausted


def test_small_units_of_one_rank_share_a_ticket_and_none_passes_the_horizon():
    units = ranked("x", 0, *range(0, 80, 4)) + ranked("y", 1, *range(0, 80, 4))
    run = Driven([replace(unit, share=0.1) for unit in units])
    run.steer(Bounds(4))

    claim = run.claim("a", frozenset())

    assert [each.unit.id for each in (claim, *claim.more)] == ["x0", "y0"]
    assert run.claim("a", frozenset()).held_back
