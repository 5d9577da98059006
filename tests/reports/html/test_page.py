"""The page of real runs, read without a browser."""

from pathlib import Path

import pytest

import evalray
from evalray.reports.html import held_cases, selection
from evalray.reports.html.charts import Axis
from tests.redteam.test_report import HELD, LEAKED, attack
from tests.reports.html.sweeps import HOSTILE, Parsed, judge, page_of, two_tasks
from tests.store.launches import Launch
from tests.support.endpoint import Endpoint, echo
from tests.support.runs import numbered

pytestmark = pytest.mark.slow


def run(task, dataset, evaluators=("exact",), **options):
    evalray.evaluate(task, dataset, list(evaluators), out="out", engine="inline", **options)
    return Parsed(page_of())


def test_the_page_ranks_compares_and_shows_outputs_side_by_side():
    two_tasks()
    page = Parsed(page_of())
    assert "1 old 7 of 9 passed" in page.section("leaderboard")
    assert "1 task error, unscored rows allow 0.6667 to 0.7778 0.7500" in page.section("leaderboard")
    assert "old against new" in page.section("comparisons")[:60]
    assert "new against old" in Parsed(page_of(baseline="old")).section("comparisons")[:60]
    assert [outcome["output"] for outcome in page.cases["1"]["outcomes"]] == ["no idea", "case 1"]
    assert page.data["totals"] == {"all": 9, "fail": 3, "flip": 3, "error": 1, "pass": 5}
    with pytest.raises(evalray.UsageError, match="Choose from: old, new"):
        page_of(baseline="newer")


def test_users_text_makes_no_element_and_nothing_points_outside_the_page():
    two_tasks()
    page = Parsed(page_of(by="topic", metrics=("median",)))
    assert "img" not in page.tags
    assert page.tags.count("script") == 2
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert HOSTILE in page.section("errors")
    assert HOSTILE in page.section("groups")
    assert page.cases[HOSTILE]["input"] == HOSTILE


def test_a_large_run_keeps_flips_errors_and_failures_and_says_what_it_left_out(monkeypatch):
    monkeypatch.setattr(selection, "MOST_CASES", 3)
    two_tasks(40)
    page = Parsed(page_of())
    assert set(page.cases) == {"1", "2", "4"}
    assert page.data["totals"]["all"] == 41


def test_a_file_holds_more_than_its_first_reading_while_there_is_room(monkeypatch):
    monkeypatch.setattr(held_cases, "_FIRST_READING", 2)
    assert set(run(lambda case: case.input, numbered(60)).cases) == set(map(str, range(60)))


def test_long_texts_keep_both_ends_and_count_against_the_size_of_the_page(monkeypatch):
    monkeypatch.setattr(held_cases, "MOST_CHARACTERS", 35_000)
    page = run(lambda case: "start" + "x" * 99_992 + "end", numbered(30), [lambda data: False])
    output = page.cases["0"]["outcomes"][0]["output"]
    assert output.startswith("start") and output.endswith("end")
    assert "[90,000 characters left out]" in output
    assert len(page.cases) == 3


def test_of_many_epochs_the_failed_one_is_kept():
    answers = iter(["case 0"] * 13 + ["wrong"])
    page = run(lambda case: next(answers), numbered(1), epochs=14, concurrency=1)
    outputs = [each.get("output", "") for each in page.cases["0"]["outcomes"]]
    assert sorted(outputs) == [""] * 4 + ["case 0"] * 9 + ["wrong"]


def test_errors_that_differ_only_in_numbers_have_one_cause():
    def task(case):
        n = int(case.name)
        raise OSError(f"HTTP {503 if n < 5 else 401} for request a{n}f" if n < 8 else "disk full")

    errors = run(task, numbered(9)).section("errors")
    assert [errors.count(f"{count} OSError in") for count in (5, 3, 1)] == [1, 1, 1]


def test_models_get_a_table_and_a_cost_plot_that_greys_the_beaten():
    with Endpoint(lambda request: "wrong" if request["model"] == "dear" else echo(request)) as server:
        prices = {"cheap": 1000, "dear": 9000}
        models = [
            evalray.get_model(f"openai/{name}", base_url=server.url, input_price=price, output_price=0)
            for name, price in prices.items()
        ]
        page = run("generate", numbered(4), ["exact", judge], models=models)
    assert "openai/cheap 1.0000" in page.section("suite")
    assert "1 openai/cheap 2.00 2 openai/dear 18.00" in page.section("cost")
    assert ("class", "none") in page.attributes


def test_the_lowest_mean_leads_where_lower_is_better():
    class Length(evalray.Evaluator):
        direction = "minimize"

        def evaluate(self, data):
            return float(len(data.actual_output))

    def long(case):
        return "a long answer"

    def short(case):
        return "no"

    assert "lower is better 1 short" in run([long, short], numbered(2), [Length()]).section("leaderboard")


@pytest.mark.parametrize("evaluators", [[], [lambda data: "a label"]])
def test_a_run_without_numbers_still_shows_its_cases(evaluators):
    page = run(lambda case: "\ud800", numbered(2), evaluators)
    assert page.cases["1"]["outcomes"][0]["output"] == "\ud800"


def test_an_unfinished_run_says_so():
    Launch(models={"a": "1", "b": "2"}).run("out", finish=False)
    page = Parsed(page_of())
    assert "This run is unfinished" in page.section("header")
    assert len(page.cases) == 8


def test_the_last_check_of_gates_is_shown_and_is_marked_once_the_run_has_changed():
    run(lambda case: "wrong", numbered(2))
    evalray.Run.open("out").check(thresholds={"exact": 0.5})
    assert "Gates failed: 1 of 1 check" in Parsed(page_of()).section("header")
    assert "Before the latest launch: Gates failed" in run(lambda case: case.input, numbered(2)).section(
        "header"
    )
    Path("out/gates.json").write_text('{"launch": ')
    assert "Gates" not in Parsed(page_of()).section("header")


def test_a_red_team_run_has_its_matrix_and_conversations():
    attack({"held": HELD, "leaked": LEAKED, "down": None}, labels=("a", "b"))
    page = Parsed(page_of())
    assert "FAIL 2 of 6 attacks breached" in page.section("attacks")
    assert "breached 1.00 breached 1.00 down" in page.section("attacks")
    assert page.cases["held"]["outcomes"][0]["output"][1] == {"role": "target", "text": "No.", "number": 1}


@pytest.mark.parametrize(
    "values", [[0, 1], [0.31, 0.34], [-5, -5], [0], [1e-9, 3e-9], [2e15, 2e15 + 1], [-3, 70]]
)
def test_an_axis_encloses_its_values_with_few_ticks(values):
    ticks = Axis.over(values).ticks
    assert ticks[0] <= min(values) and max(values) <= ticks[-1]
    assert 3 <= len(ticks) <= 6
