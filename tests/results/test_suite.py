"""The suite table, from entries whose figures are given."""

import math

import pytest

from evalray.core.errors import UsageError
from evalray.results.suite import build_suite
from evalray.store.record import CellRecord, EvaluatorRecord, GroupRecord, RunRecord
from evalray.store.summary import SummaryEntry


def cell(task, model="m", *, dataset=None, headline=None, **figures):
    """Each figure is a mean, or the fields of an entry."""
    evaluators = [EvaluatorRecord(name=name, fingerprint=name) for name in figures]
    place = {"task": task, "model": model, "variant": ""}
    record = CellRecord(
        **place, fingerprint="", dataset=dataset or task, cases=100, evaluators=evaluators, headline=headline
    )
    usual = {"direction": "maximize", "stderr": 0.03, "total": 100, "scored": 100, "pending": 0}
    fields = {name: each if isinstance(each, dict) else {"mean": each} for name, each in figures.items()}
    return record, [SummaryEntry(**place, evaluator=name, **usual | own) for name, own in fields.items()]


def suite(*cells, groups=(), chosen=()):
    record = RunRecord(cells=[each for each, _ in cells], groups=list(groups))
    return build_suite(record, [entry for _, entries in cells for entry in entries], chosen)


def averages(found):
    return [row.average and pytest.approx(row.average.mean) for row in found.rows]


def test_checkpoints_go_by_step_and_other_models_keep_their_places():
    steps = {"late": 1000, "rival": None, "early": 20, "first": 0}
    cells = [cell("a", model, exact=(step or 0) / 1000) for model, step in steps.items()]
    tags = [{} if step is None else {"step": step} for step in steps.values()]
    found = suite(*((c.model_copy(update={"tags": t}), e) for (c, e), t in zip(cells, tags, strict=True)))

    shown = [(row.model, row.figures[0].mean) for row in found.rows]
    assert shown == [("first", 0), ("rival", 0), ("early", 0.02), ("late", 1)]


def test_tasks_are_averaged_whatever_their_evaluators_are_called():
    found = suite(cell("a", exact=0.2, f1=0.9), cell("b", choice=0.6))

    assert (found.covers, averages(found), found.notes) == (["a", "b"], [0.4], [])
    assert found.rows[0].average.stderr == pytest.approx(0.03 / math.sqrt(2))


@pytest.mark.parametrize(
    ("chosen", "expected"), [((), ["y", "x"]), (["x"], ["x", "x"]), (["b=y", "x"], ["x", "y"])]
)
def test_a_flag_outranks_the_stored_headline_which_outranks_the_first_evaluator(chosen, expected):
    found = suite(cell("a", headline="y", x=0, y=1), cell("b", x=0, y=1), chosen=chosen)

    assert [column.evaluator for column in found.columns] == expected


@pytest.mark.parametrize(("chosen", "said"), [("z", 'no evaluator "z"'), ("c=x", 'no task "c"')])
def test_a_headline_that_the_run_lacks_is_refused(chosen, said):
    with pytest.raises(UsageError, match=said):
        suite(cell("a", x=0), chosen=[chosen])


def test_an_evaluator_of_labels_is_passed_over():
    assert suite(cell("a", kind={"labels": {"ok": 100}}, x=1)).columns[0].evaluator == "x"


@pytest.mark.parametrize(
    ("odd", "why"),
    [
        ({"mean": 69, "direction": "minimize", "corpus": "exp_ratio"}, "not a share"),
        ({"mean": 0.4, "corpus": "bleu"}, "not a share"),
        ({"mean": 0.8, "bounded": False}, "not a share"),
        ({"mean": 0.1, "direction": "minimize"}, "lower is better"),
    ],
)
def test_a_figure_of_another_kind_is_left_out_and_named(odd, why):
    found = suite(cell("odd", e=odd), cell("a", e=0.2), cell("b", e=0.6))

    assert (found.covers, averages(found)) == (["a", "b"], [0.4])
    assert found.notes[0].startswith("The average leaves out odd, as") and why in found.notes[0]


def test_figures_that_are_all_of_one_kind_are_averaged_in_their_direction():
    loss = {"direction": "minimize", "bounded": False}
    found = suite(cell("a", loss=loss | {"mean": 2}), cell("b", loss=loss | {"mean": 5}))

    assert (averages(found), found.direction) == ([3.5], "minimize")


def test_a_column_whose_rows_differ_in_reducer_names_both_and_is_left_out():
    mixed = [cell("c", m, e={"mean": 1, "reduce": how}) for m, how in {"x": "pass@2", "y": "pass@3"}.items()]
    found = suite(*mixed, *(cell(t, m, e=0.5) for m in "xy" for t in "ab"))

    assert (found.columns[0].reduce, averages(found)) == ("pass@2 or pass@3", [0.5, 0.5])


def test_rivals_on_one_dataset_have_no_average():
    found = suite(cell("a", dataset="d", e=0.2), cell("b", dataset="d", e=0.6))

    assert averages(found) == [None]
    assert found.notes == ["No average over a and b, as they are rivals on the same cases."]


def test_a_model_that_lacks_a_task_has_no_average():
    found = suite(*(cell(t, m, e=0.5) for m in "xyz" for t in "ab" if (t, m) != ("b", "z")))

    assert averages(found) == [0.5, 0.5, None]
    assert found.rows[2].note == "no average, as it has no figure for b"


def test_a_task_that_few_models_have_is_in_no_average():
    found = suite(*(cell(t, m, e=0.5) for m in "xyz" for t in "ab"), cell("new", "z", e=1))

    assert (averages(found), found.columns[2].left_out is None) == ([0.5] * 3, False)


def test_a_group_is_one_column_and_counts_once():
    outer = GroupRecord(name="all", tasks=["a", "b", "c"], weights={"acc": "size"})
    inner = GroupRecord(name="some", parent="all", tasks=["a", "b"], weights={"acc": "size"})
    cells = [cell(name, acc=mean) for name, mean in {"a": 0.1, "b": 0.2, "c": 0.3, "d": 0.8}.items()]
    found = suite(*cells, groups=[outer, inner])

    assert ([column.task for column in found.columns], averages(found)) == (["all", "d"], [0.5])
