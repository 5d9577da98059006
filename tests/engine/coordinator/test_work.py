"""Who gets which unit and how many permits, and what the driver is told."""

from evalray.engine.coordinator.protocol import Claim, Stop, WorkerReport, task_group
from tests.engine.coordinator.driving import Driven, units


def test_each_unit_is_given_once_and_a_worker_takes_from_the_lane_it_has_least_of():
    run = Driven(units("x", 3) + units("y", 2))

    assert [run.take("a"), run.take("a"), run.take("b")] == ["x0", "y0", "x1"]
    run.report("a", closed=["y0"])
    assert [run.take("a"), run.take("a")] == ["y1", "x2"]
    assert run.claim("a", frozenset()) == Claim(exhausted=True)


def claimed(run, room, sated=()):
    claim = run.claim("a", frozenset(sated), room)
    return [each.unit.id for each in (claim, *claim.more) if each.unit]


def test_small_units_are_claimed_together_until_they_fill_the_ticket():
    run = Driven(units("x", 20, share=0.125) + units("y", 20, share=0.125))

    assert claimed(run, 0.5) == ["x0", "x1", "x2", "x3"]
    assert claimed(run, 0.25, sated="y") == ["x4", "x5"]


def test_one_claim_leaves_most_of_each_lane_to_the_other_actors():
    run = Driven(units("x", 8, share=0.01) + units("y", 2, share=0.01), actors=2)

    assert claimed(run, 1) == ["x0", "x1", "y0"]


def test_a_worker_with_many_lanes_queued_leaves_the_other_lanes_to_others():
    run = Driven(units("x"))

    assert not claimed(run, 1, sated=map(str, range(128)))
    assert claimed(run, 1, sated=map(str, range(127))) == ["x0"]


def test_a_worker_with_enough_of_a_lane_gets_another_or_is_told_to_ask_again():
    run = Driven(units("x") + units("y"))

    assert run.take(sated="x") == "y0"
    assert run.claim("a", frozenset("x")) == Claim(exhausted=False)


def test_a_cell_that_is_stopped_early_runs_no_more_cases_and_its_outcomes_are_still_scored():
    run = Driven(units("x", 2) + units("y", cell=1) + units("scoring", needs=("exact",)))

    for worker in "ab":
        grant = run.report(worker, dropped={task_group(0): "It fails."})

    assert grant.dropped == {task_group(0)}
    assert [run.take() for _ in range(3)] == ["y0", "scoring0", None]
    status = run.status()
    assert (status.notes, status.dropped, status.stop) == (["It fails."], ["It fails."], None)
    assert run.status().notes == []


def test_a_stop_reaches_every_worker_and_only_a_harder_one_replaces_it():
    run = Driven(units("x"))
    soft, hard = Stop("budget", at_once=False), Stop("wrong key", "usage")

    run.report("a", stop=soft)
    run.stop(Stop("another budget", at_once=False))
    assert (run.report("b").stop, run.take("b")) == (soft, None)
    assert not run.join_for("c", "unit").exhausted

    run.stop(hard)
    run.stop(Stop("later"))
    assert run.status().stop == hard and run.join_for("d", "other").exhausted


def test_the_first_actor_leaves_room_for_the_others_for_two_seconds():
    run = Driven(units("x"), actors=2)
    run.take("a")

    run.now += 1.9
    assert run.ask("a") == 5
    run.now += 0.2
    assert run.ask("a", holding=5) == 10


def test_a_permit_moves_only_after_its_holder_has_given_it_up():
    run = Driven()

    assert [run.ask("a"), run.ask("b"), run.ask("a", holding=10), run.ask("b")] == [10, 0, 5, 0]
    assert [run.ask("a", holding=5), run.ask("b")] == [5, 5]


def test_a_slow_lane_cannot_take_the_share_of_one_whose_rows_are_on_their_way():
    run = Driven(units("slow") + units("quick"))
    run.take("a")

    assert run.ask("a", "slow", queued=["slow0"]) == 5
    run.take("b")
    assert run.ask("a", "slow", holding=5) == 5
    run.report("b", queued=["quick0"], closed=["quick0"])
    assert run.ask("a", "slow", holding=5) == 10


def test_no_share_is_kept_for_more_lanes_than_workers_can_have_open():
    run = Driven([unit for n in range(40) for unit in units(f"lane {n}/")], cap=80)

    assert run.ask("a") == 80


def test_a_silent_worker_loses_its_permits_and_keeps_its_units():
    run = Driven(units("x"))
    run.take("a")
    assert run.ask("a", in_flight=10) == 10

    run.now += 29
    assert (run.status().progress.in_flight, run.ask("b")) == (10, 0)
    run.now += 2
    assert (run.status().progress.in_flight, run.ask("b")) == (0, 10)
    assert run.take("b") is None and run.has_work_out()


def test_counts_add_up_over_workers_and_pipelines_and_permits_do_not_outlive_a_pipeline():
    run = Driven()
    run.ask("a", done=3, errors=1, tokens=10, cost=0.5, abandoned_threads=1)
    assert run.status().busy

    run.load([], actors=1)
    assert not run.status().busy and not run.has_work_out()
    run.join("c", "c")
    assert run.ask("c") == 10
    run.leave("c", WorkerReport(done=2, scores=4, tokens=5, cost=0.25))

    status = run.status()
    counts = status.progress
    assert (counts.done, counts.errors, counts.scores_done, counts.tokens, counts.cost) == (5, 1, 4, 15, 0.75)
    assert (status.abandoned_threads, status.deaths, status.busy) == (1, 0, False)
