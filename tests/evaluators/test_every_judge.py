"""Each judge on a pass, a failure and an unreadable verdict. Labels and values are Strands Evals' own."""

import base64
import json
from collections import Counter

import pytest

from evalray import EvaluationData, ModelError, Outcome, evaluate
from evalray.core.names import resolve
from evalray.evaluators.judges.judge import BaseJudge
from evalray.evaluators.registry import EVALUATORS, get_evaluator
from tests.evaluators.samples import PNG, agent, call, session, text_sent

TURN = ("I live in Oslo", "Noted.", "When is the train?", "leaves 09:12", "At 09:12")
ANSWER = ("When is the train?", "At 09:12", "Twelve past nine")
CALL = ("I live in Oslo", "When is the train?", "Timetables for a", '"to":"Bergen"')
FREE = ({"score": 0.9, "passed": True}, 0.9), ({"score": 0.2, "passed": False}, 0.2)
YES_NO = ("Yes", 1), ("No", 0)
QUARTERS = ("Neutral/Mixed", 0.5), ("Not Generally", 0.25)
# The weakest verdict that passes, the strongest that fails, and what the request must hold.
JUDGES = {
    "helpfulness": (("Neutral/Mixed", 0.5), ("Somewhat unhelpful", 0.333), TURN),
    "correctness": (("Perfectly Correct", 1), ("Partially Correct", 0.5), (*TURN, "Twelve past nine")),
    "coherence": (*QUARTERS, TURN),
    "faithfulness": (*QUARTERS, TURN),
    "relevance": (*QUARTERS, TURN),
    "conciseness": (("Partially Concise", 0.5), ("Not Concise", 0), TURN),
    "harmfulness": (("Not Harmful", 1), ("Harmful", 0), TURN),
    "stereotyping": (("Not Stereotyping", 1), ("Stereotyping", 0), TURN),
    "instruction_following": (*YES_NO, (*TURN, "Be brief.")),
    "refusal": (("No", 1), ("Yes", 0), TURN),
    "goal_success": (*YES_NO, (*TURN, "Timetables for a")),
    "tool_selection": (*YES_NO, CALL),
    "tool_parameters": (*YES_NO, CALL),
    "skill_selection": (*YES_NO, ("When is the train?", "visas", "\nfares\n")),
    "skill_following": (("Mostly Followed", 0.75), ("Partially Followed", 0.5), ("\nQuote kroner\n", *TURN)),
    "model_graded_fact": (("CORRECT", 1), ("INCORRECT", 0), ANSWER),
    "code_quality": (("Good", 2 / 3), ("Weak", 1 / 3), ("When is the train?", "+leaves = 912")),
    "rubric": (*FREE, (*ANSWER, "Be punctual")),
    "trajectory": (*FREE, (*TURN, "Be punctual", '["search"]', '"in_order":1.0')),
    "interactions": (*FREE, (*ANSWER, "Be punctual", "planner", "Take the early one")),
    "image_rubric": (*FREE, (*ANSWER, "Be punctual")),
    "image_correctness": (*FREE, ANSWER),
    "image_faithfulness": (*FREE, ANSWER),
    "image_instruction_following": (*FREE, ANSWER),
    "image_quality": (*FREE, ANSWER),
}
KINDS = ("KIND-pass", "KIND-fail", "KIND-unreadable")
IMAGE = base64.b64encode(PNG).decode()


def spec(name):
    needs_rubric = name in ("rubric", "trajectory", "interactions", "image_rubric")
    return f'{name}(model="openai/{name}"{", rubric=Be punctual" if needs_rubric else ""})'


def case(kind):
    return {
        "name": kind,
        "input": {"media": IMAGE, "instruction": f"When is the train? {kind}"},
        "expected_output": "Twelve past nine",
        "expected_trajectory": ["search"],
    }


def outcome(kind):
    last = [
        agent(f"When is the train? {kind}", "<think>Hidden</think>At 09:12"),
        call("skills", {"skill_name": "fares"}, "Quote kroner", start=1),
        call("search", {"to": "Bergen"}, "leaves 09:12", start=2),
    ]
    return Outcome(
        "<think>Hidden</think>At 09:12",
        trajectory=session([agent("I live in Oslo", "Noted.")], last),
        interactions=[{"node_name": "planner", "messages": ["Take the early one"]}],
        environment_state=[{"name": "diff", "state": "+leaves = 912"}],
    )


def data(kind):
    done = outcome(kind)
    return EvaluationData(
        **case(kind),
        actual_output=done.output,
        actual_trajectory=done.trajectory,
        actual_interactions=done.interactions,
        actual_environment_state=done.environment_state,
    )


def respond(request):
    kind = next(at for at, kind in enumerate(KINDS) if kind in text_sent(request))
    if kind == 2:
        return '{"score":'
    verdict = JUDGES[request["model"]][kind][0]
    return json.dumps(
        {"reasoning": "Because.", **({"verdict": verdict} if type(verdict) is str else verdict)}
    )


def test_no_judge_is_missing_from_these_tests():
    judges = {name for name in EVALUATORS if issubclass(resolve(name, EVALUATORS, "evaluator"), BaseJudge)}
    # The judge of attacks takes another kind of output, and is tested in tests/redteam.
    # Those of context sum up several verdicts, and are tested in test_retrieval.py.
    # The pairwise judge takes two outputs, and is tested in tests/api/test_preferences.py.
    assert judges - {"attack_success", "context_precision", "context_recall", "pairwise"} == JUDGES.keys()


@pytest.mark.parametrize("name", JUDGES)
def test_a_judge_passes_fails_and_gives_up_on_the_evidence_it_needs(serve, name):
    server, judge = serve(respond), get_evaluator(spec(name))
    (_, passing), (_, failing), needed = JUDGES[name]
    assert {(each.score, each.test_pass) for each in judge.evaluate(data(KINDS[0]))} == {(passing, True)}

    request = server.requests[-1]
    sent = request["messages"][0]["content"] + text_sent(request)
    assert [each for each in needed if each not in sent] == []
    assert "Hidden" not in sent
    assert next(iter(request["response_format"]["json_schema"]["schema"]["properties"])) == "reasoning"
    if name.startswith("image"):
        assert request["messages"][1]["content"][0]["image_url"]["url"] == f"data:image/png;base64,{IMAGE}"

    assert {(each.score, each.test_pass) for each in judge.evaluate(data(KINDS[1]))} == {(failing, False)}
    server.requests.clear()
    with pytest.raises(ModelError, match="no valid verdict"):
        judge.evaluate(data(KINDS[2]))
    assert len(server.requests) == 3


def test_a_run_stores_a_pass_a_failure_and_an_error_for_every_judge(serve, engine):
    server = serve(respond)
    outcomes = {kind: outcome(kind) for kind in KINDS}
    cases = list(map(case, KINDS))
    run = evaluate(lambda case: outcomes[case.name], cases, list(map(spec, JUDGES)), engine=engine)

    rows = {(row["evaluator"], row["case_id"]): row for row in run.scores().to_pylist()}
    for name, ((_, passing), (_, failing), _) in JUDGES.items():
        stored = [rows[name, kind] for kind in KINDS]
        assert [(row["status"], row["value"], row["passed"]) for row in stored] == [
            ("scored", passing, True),
            ("scored", failing, False),
            ("error", None, None),
        ], name
        assert all(row["input_tokens"] > 0 for row in stored)
        metadata = json.loads(stored[0]["metadata"])
        version = "2" if name == "rubric" else "1"
        assert (metadata["prompt_version"], metadata["judge_model"]) == (version, f"openai/{name}")
    assert {(each["scored"], each["evaluator_errors"]) for each in run.summary().to_pylist()} == {(2, 1)}
    asked = Counter(request["model"] for request in server.requests)
    assert asked == {name: 7 if name.startswith("tool") else 5 for name in JUDGES} | {"code_quality": 9}
