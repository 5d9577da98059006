import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from evalray import Outcome, Run, evaluate
from evalray.results.warnings import row_warnings
from evalray.store.folder import Folder
from evalray.store.summary import SummaryEntry
from evalray.store.tables import Tables

pytestmark = pytest.mark.slow


def run_of(task, evaluators="exact", count=20, **options):
    cases = [{"id": f"c{n}", "input": n, "target": str(n)} for n in range(count)]
    return evaluate(task, cases, evaluators, name="bot", engine="inline", **options)


def kinds(run):
    return [warning.kind for warning in run.warnings()]


def test_wrong_answers_alone_give_no_warning():
    assert run_of(lambda case: str(case.input + 1)).warnings() == []


@pytest.mark.parametrize(("unread", "count", "warned"), [(3, 30, True), (3, 31, False), (2, 4, False)])
def test_many_unparsed_rows_are_a_tenth_and_at_least_three(unread, count, warned):
    run = run_of(lambda case: "Who knows?" if case.input < unread else str(case.input), "numeric", count)
    assert kinds(run) == ["unparsed"] * warned


def test_unparsed_rows_come_with_an_output_and_its_cure():
    [warning] = run_of(lambda case: "Who knows?" if case.input >= 15 else "1", "numeric").warnings()
    assert (warning.task, warning.evaluator) == ("bot", "numeric")
    assert "5 of 20" in warning.message
    assert int(warning.case_id[1:]) >= 15
    assert warning.example == 'The output is "Who knows?".'
    assert "prompt" in warning.cure


def test_truncated_rows_show_the_end_of_an_output_and_name_the_limit():
    def task(case):
        return Outcome("word " * 500 + "and so", finish_reason="length") if case.input % 2 else "1"

    truncated, unparsed = run_of(task, "numeric").warnings()
    assert (truncated.kind, unparsed.kind) == ("truncated", "unparsed")
    assert "10 of 20" in truncated.message
    assert truncated.example.endswith('and so".')
    assert len(truncated.example) < 200
    assert "max_tokens" in truncated.cure
    assert "max_tokens" in unparsed.cure


@pytest.mark.parametrize(("cut", "expected"), [(3, []), (4, ["truncated"])])
def test_answers_that_pass_though_cut_off_are_warned_of_only_from_half_of_the_rows(cut, expected):
    def task(case):
        return Outcome(str(case.input), finish_reason="length" if case.input < cut else "stop")

    assert kinds(run_of(task, count=8)) == expected


def test_only_the_cell_with_one_answer_to_everything_is_warned_of():
    def stuck(case):
        return "Service unavailable" if case.input else 1 / 0

    def sound(case):
        return str(case.input)

    cases = [{"input": n, "target": str(n)} for n in range(20)]
    [warning] = evaluate([sound, stuck], cases, "exact", engine="inline").warnings()
    assert (warning.kind, warning.task) == ("same_answer", "stuck")
    assert warning.message == "All 19 answers are the same."


def test_one_other_answer_far_down_the_run_is_enough():
    assert kinds(run_of(lambda case: "b" if case.input == 2999 else "a", count=3000)) == []


def test_the_same_answer_is_no_surprise_in_few_cases_or_with_one_target():
    assert kinds(run_of(lambda case: "yes", count=4, epochs=5)) == []
    cases = [{"input": n, "target": "no"} for n in range(20)]
    assert kinds(evaluate(lambda case: "no", cases, "exact", engine="inline")) == []


def test_a_task_that_returns_nothing_is_warned_of_only_if_that_fails_it():
    assert kinds(run_of(lambda case: None, lambda output, expected: output == expected)) == ["same_answer"]
    acting = run_of(lambda case: Outcome(trajectory=["search"]), "tool_called(tool_name=search)")
    assert kinds(acting) == []


def test_tool_called_without_any_trajectory_says_how_to_get_one():
    [warning] = run_of(lambda case: "done", "tool_called(tool_name=search)", count=1).warnings()
    assert (warning.kind, warning.evaluator) == ("no_trajectory", "tool_called")
    assert "--trace" in warning.cure


def test_an_agent_that_called_other_tools_is_no_fault_of_the_run():
    run = run_of(lambda case: Outcome(case.input, ["a"] if case.input else None), "tool_called(tool_name=b)")
    assert kinds(run) == []


def test_every_format_shows_a_stored_runs_warning_as_text(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789abcdef")
    answer = "<script>x</script> [red]`@all` \x1b[2J sk-0123456789abcdef"
    run = Run.open(run_of(lambda case: answer).path)
    shown = {name: run.report(name) for name in ("table", "json", "markdown", "junit", "html")}
    for text in shown.values():
        assert "All 20 answers are the same." in text
        assert "\x1b" not in text
        assert "0123456789abcdef" not in text
    assert "<script>x</script> [red]" in shown["table"]
    assert "<script>x" not in shown["html"]
    assert '`` The output is "<script>x</script> [red]`@all`' in shown["markdown"]
    assert [each["kind"] for each in json.loads(shown["json"])["warnings"]] == ["same_answer"]
    junit = ElementTree.fromstring(shown["junit"])
    assert (junit.get("failures"), junit.get("errors")) == ("0", "0")
    assert "<script>x</script>" in junit.find("*[@name='warnings']/testcase/skipped").get("message")


def test_evaluate_prints_each_warning_on_one_line(capsys):
    run_of(lambda case: "two\nlines")
    assert "Warning: bot: All 20 answers are the same. Case c" in (printed := capsys.readouterr().err)
    assert '"two lines"' in printed


def test_a_token_for_the_letter_of_a_choice_is_no_truncation_to_warn_of():
    counts = {"total": 20, "completed": 20, "scored": 20, "passed": 9, "truncated": 20, "pending": 0}
    run = run_of(lambda case: Outcome("AB"[case.input % 2], finish_reason="length"))
    entry = SummaryEntry(task="bot", model="", variant="", evaluator="exact", **counts)
    for tokens, expected in ((20, []), (2000, ["truncated"])):
        found = row_warnings(Tables(Folder(run.path)), [replace(entry, output_tokens=tokens)])
        assert [warning.kind for warning in found] == expected


def test_markdown_keeps_the_flags_of_a_cure_as_code():
    shown = run_of(lambda case: "done", "tool_called(tool_name=search)", count=1).report("markdown")
    assert "`--trace` or `@eval_task(TracedHandler())`," in shown
