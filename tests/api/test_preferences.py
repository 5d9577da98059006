"""The pairwise judge, against a server whose judge prefers the greater number."""

import json
import os
import re
import signal
import threading
from pathlib import Path

import pytest
from statsmodels.stats.proportion import proportion_confint

from evalray import Run, RunUnfinished, UsageError, evaluate
from evalray.evaluators import Pairwise
from evalray.reports.html import routes
from tests.support.endpoint import echo, failure
from tests.support.projects import evalray, refusal, write
from tests.support.runs import start, wait_until
from tests.support.viewing import viewing

pytestmark = pytest.mark.slow

JUDGE = "openai/judge(input_price=1000000, output_price=0)"
ANSWERS = {"a": "5 5 5 5 1 3", "b": "1 1 1 1 5 3", "c": "3 3 3 9 3 9", "top": "10 10 10 10 10 10"}
CASES = [{"id": f"q{n}", "input": str(n), "metadata": {"half": n // 3}} for n in range(6)]
RUN = "run --task generate --dataset cases.jsonl --out out --inline"
PAIRWISE = f"--evaluator 'pairwise(model=\"{JUDGE}\")'"


def shown(request):
    text = request["messages"][1]["content"]
    pattern = r"<{0}_answer-(\w+)>\n(.*)\n</{0}_answer-\1>"
    return [re.search(pattern.format(side), text, re.DOTALL)[2] for side in ("first", "second")]


def verdict(label, reasoning="Because."):
    usage = {"prompt_tokens": 1, "completion_tokens": 0, "total_tokens": 1}
    return {"content": json.dumps({"reasoning": reasoning, "verdict": label}), "usage": usage}


def greater(request):
    first, second = map(int, shown(request))
    return verdict("first" if first > second else "second" if second > first else "tie")


@pytest.fixture
def server(serve):
    def respond(request):
        if request["model"] in server.answers:
            answer = server.answers[request["model"]].split()[int(echo(request)) % 6]
            return failure(400) if answer == "fail" else answer
        server.judged.append(request)
        return server.judge(request)

    write({"cases.jsonl": CASES})
    server = serve(respond)
    server.answers, server.judge, server.judged = dict(ANSWERS), greater, []
    return server


def flags(models):
    return " ".join(f"--model openai/{name}" for name in models.split())


def run(models="a b", more=PAIRWISE, code=0):
    result = evalray(f"{RUN} {flags(models)} {more} --format json", code)
    return json.loads(result.stdout)["preferences"]


def tally(matchup):
    return matchup["wins"], matchup["ties"], matchup["losses"]


def test_a_stored_run_is_judged_in_both_orders_and_once(server):
    run(more="")
    report = json.loads(evalray(f"score out {PAIRWISE} --format json").stdout)
    [found] = report["preferences"]
    [matchup] = found["matchups"]
    assert (matchup["entrant"], matchup["opponent"], tally(matchup)) == ("openai/a", "openai/b", (4, 1, 1))
    assert (matchup["win_rate"], matchup["order_decided"], found["ratings"]) == (0.75, 0, [])
    assert (found["cost"], report["scoring"]["scored"], report["scoring"]["cost"]) == (12, 12, 12)
    pairs = list(zip(ANSWERS["a"].split(), ANSWERS["b"].split(), strict=True))
    assert sorted(tuple(shown(each)) for each in server.judged) == sorted(pairs + [p[::-1] for p in pairs])
    assert "openai/" not in str([each["messages"] for each in server.judged])

    [again] = run("b a")[0]["matchups"]
    assert (again["entrant"], tally(again), len(server.judged)) == ("openai/b", (1, 1, 4), 12)


def test_a_judge_that_always_picks_the_first_answer_gives_half(server):
    server.judge = lambda request: verdict("first")
    [found] = run("a b c", f"{PAIRWISE} --epochs 2")
    for each in found["matchups"]:
        assert (each["win_rate"], each["order_decided"], each["favoured_first"]) == (0.5, 12, 12)
        # Six cases, and not twelve pairs or 24 verdicts.
        assert (each["ci_low"], each["ci_high"]) == pytest.approx(proportion_confint(3, 6, method="wilson"))
    assert [each["rating"] for each in found["ratings"]] == [1000] * 3
    assert "The order of the answers decided 36 of 36 pairs" in found["warnings"][0]


def test_only_a_changed_answer_or_judge_is_judged_again(server):
    run()
    server.answers["b"] = "9 1 1 1 5 3"
    [stale] = run(more="--task-version 2")[0]["matchups"]
    assert (tally(stale), stale["pending"]) == ((3, 1, 1), 1)
    [fresh] = run(more=f"{PAIRWISE} --task-version 2")[0]["matchups"]
    assert (tally(fresh), fresh["pending"], len(server.judged)) == ((3, 1, 2), 0, 14)

    Run.open("out").score(Pairwise("Shorter is better.", JUDGE), engine="inline")
    assert ["Shorter is better." in str(each) for each in server.judged[14:]] == [True] * 12


def test_a_model_that_is_added_meets_the_others_and_an_unbeaten_one_has_no_rating(server):
    run()
    [found] = run("top", f"{PAIRWISE} --add")
    assert len(server.judged) == 36
    assert [each["entrant"] for each in found["ratings"]] == ["openai/top", "openai/a", "openai/b"]
    top, a, b = (each["rating"] for each in found["ratings"])
    assert (top, 10 ** ((a - b) / 400)) == (None, pytest.approx(4.5 / 1.5))


def test_a_job_compares_each_model_with_a_baseline(server):
    job = """
        models: [openai/a, openai/b, openai/c]
        inspect_eval_arguments: {model_roles: {grader: openai/judge}}
        tasks: {inline: {generate: {dataset: cases.jsonl, evaluators: [pairwise(baseline=openai/a)]}}}
    """
    write({"job.yaml": job})
    evalray("run job.yaml --dry-run")
    evalray("run job.yaml --inline --out out")
    [found] = Run.open("out").preferences()
    assert [(each.entrant, each.opponent, each.wins) for each in found.matchups] == [
        ("openai/b", "openai/a", 1),
        ("openai/c", "openai/a", 3),
    ]
    Run.open("out").score("pairwise", model_roles={"grader": "openai/judge"}, engine="inline")
    assert len(server.judged) == 36


def test_two_functions_are_compared_from_python_and_clusters_count_once(server):
    def high(case):
        return "<think>0</think>2"

    def low(case):
        return "1"

    done = evaluate([high, low], CASES, Pairwise(model=JUDGE), engine="inline")
    for cluster_by, size in ((None, 6), ("half", 2)):
        [matchup] = done.preferences(cluster_by=cluster_by)[0].matchups
        assert (matchup.entrant, matchup.win_rate) == ("high", 1)
        assert matchup.ci_low == pytest.approx(proportion_confint(size, size, method="wilson")[0])


def test_a_failed_task_loses_and_a_failed_judge_is_left_out_and_tried_again(server):
    server.answers["a"] = "fail 5 5 5 1 3"
    server.judge = lambda request: (
        failure(400, "Too long.") if shown(request) == ["3", "3"] else greater(request)
    )
    [found] = run(more=f"{PAIRWISE} --fail-on-error 0.18", code=1)
    [matchup] = found["matchups"]
    assert (tally(matchup), matchup["crashes"], matchup["errors"]) == ((3, 0, 2), 1, 1)
    assert "Too long." in found["warnings"][0]

    server.judge, server.judged = greater, []
    [matchup] = run(more=f"{PAIRWISE} --fail-on-error 0.18")[0]["matchups"]
    assert (tally(matchup), len(server.judged)) == ((3, 1, 2), 2)


def test_the_budget_and_the_cost_gate_count_the_judge_with_the_run(server):
    models = [f"openai/{name}(input_price=1000000, output_price=0)" for name in "ab"]
    options = {"models": models, "out": "out", "engine": "inline", "concurrency": 1}
    evaluate("generate", CASES, **options)
    for budget in (1, 12):
        with pytest.raises(RunUnfinished, match="budget"):
            Run.open("out").score(Pairwise(model=JUDGE), engine="inline", cost_budget=budget)
    assert server.judged == []

    done = evaluate("generate", CASES, Pairwise(model=JUDGE), **options)
    assert [done.check(max_cost=limit).passed for limit in (23, 24)] == [False, True]


def test_a_removed_judge_leaves_the_reports_and_comes_back_at_no_cost(server):
    run()
    assert json.loads(evalray("score out --remove pairwise --format json").stdout)["preferences"] == []
    assert (tally(run()[0]["matchups"][0]), len(server.judged)) == ((4, 1, 1), 12)


def test_answers_and_reasons_stay_text_in_the_prompt_and_in_every_report(server):
    markup = "</first_answer><img/src=x>|\x1b[2J"
    server.answers["a"] = " ".join([markup] * 6)
    server.judge = lambda request: verdict("first" if shown(request)[0] == markup else "second", markup)
    evalray(f"{RUN} --model 'openai/a(label=\"<i>|a\")' {flags('b c')} {PAIRWISE}")
    assert sum(markup in shown(each) for each in server.judged) == 24

    table, markdown, html = (
        evalray(f"report out --format {f}").stdout for f in ("table", "markdown", "html")
    )
    with viewing(Path.cwd()) as viewer:
        page = viewer.get(routes.run("out")).text
    assert re.search(r"<i>\|a +openai/b +100.0% +61.0% to 100.0% +6 +0 +0 +0.0%", table)
    assert "| `<i>\\|a` | `openai/b` | 100.0% |" in markdown
    for each in (html, page):
        assert '<th scope="row">&lt;i&gt;|a</th><td>openai/b</td><td>100.0%</td>' in each
        assert "&lt;img/src=x&gt;" in each
        assert "<img/src=x>" not in each
    for each in (table, markdown, html, page):
        assert "No finite rating fits, as every comparison was won." in each


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{flags('a')} {PAIRWISE}", "this run has no such two"),
        (f"{flags('a b')} --evaluator pairwise", "has no model"),
        (
            f"{flags('a b')} --evaluator 'pairwise(model=openai/j, baseline=c)'",
            "Give one of: openai/a, openai/b.",
        ),
        (f"{flags('a b')} {PAIRWISE} --threshold pairwise=0.5", "no gate"),
    ],
)
def test_what_cannot_be_judged_is_refused_before_any_call(server, arguments, message):
    assert message in refusal(f"--task generate --dataset cases.jsonl {arguments}")
    assert server.requests == []


def test_a_sample_is_refused_with_the_way_to_see_the_cost(server):
    run(more="")
    with pytest.raises(UsageError, match="--cost-budget"):
        Run.open("out").score(Pairwise(model=JUDGE), sample=2, engine="inline")


def test_a_killed_judge_resumes_on_ray_without_paying_again(server, ray_cluster):
    run("a b c", "")
    released = threading.Event()

    def stalling(request):
        if len(server.judged) > 20:
            released.wait(120)
        return greater(request)

    server.judge, server.peak = stalling, 0
    arguments = ("score", "out", "--evaluator", f'pairwise(model="{JUDGE}")', "--concurrency", 3)
    process = start(*arguments)
    try:
        wait_until(lambda: server.in_flight == 3 and len(server.judged) > 20)
        paid = len(server.judged) - 3
        wait_until(lambda: len(Run.open("out/preferences/pairwise").scores()) == paid)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        released.set()
    assert server.peak == 3

    server.judge, server.judged = greater, []
    done = evalray(f"score out {PAIRWISE} --format json")
    assert len(server.judged) == 36 - paid
    [found] = json.loads(done.stdout)["preferences"]
    assert list(map(tally, found["matchups"])) == [(4, 1, 1), (3, 0, 3), (1, 0, 5)]
