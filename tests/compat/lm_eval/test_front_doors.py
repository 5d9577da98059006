import json
from pathlib import Path

import pytest

from evalray import Run, evaluate
from evalray.core.errors import UsageError
from tests.support.harness import figures, reference, scripted_reference, their_figures, write_reviews
from tests.support.projects import evalray, refusal
from tests.support.scripted import Scripted

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("harness")]

MODEL = Scripted("scripted/a")
SUMS = """
    task: sums
    dataset_path: json
    dataset_kwargs: {data_files: {test: sums.jsonl}}
    test_split: test
    description: "Add up.\\n\\n"
    doc_to_text: "{{a}} + {{b}} ="
    doc_to_target: "{{a + b}}"
    generation_kwargs: {until: ["."], max_gen_toks: 7}
    filter_list:
      - {name: number, filter: [{function: regex, regex_pattern: "(\\\\d+)"}, {function: take_first}]}
    metric_list: [{metric: exact_match, aggregation: mean, higher_is_better: true}]
    """


@pytest.fixture
def own(write_files):
    write_reviews(write_files)
    write_files({"own/sums.yaml": SUMS, "sums.jsonl": '{"a": 2, "b": 3}\n{"a": 4, "b": 4}\n'})


def run(task, **options):
    return evaluate(task, **{"models": MODEL, "include_path": "own", "engine": "inline"} | options)


def assert_same(task, **options):
    theirs = their_figures(reference(scripted_reference(MODEL.name), [task], ["own"], **options))
    assert figures(run(f"lm-eval/{task}", **options)) == pytest.approx(theirs)
    return theirs


def test_a_chat_only_api_answers_a_generation_task_beside_one_of_ours(own, serve):
    server = serve(lambda request: "It is 5. Or 8.")
    Path("cases.csv").write_text("input,target\n1 + 4?,It is 5. Or 8.\n")

    evalray(
        "run --task lm-eval/sums --task generate --dataset cases.csv --evaluator exact --model openai/m "
        "--include-path own --apply-chat-template --gen-kwargs max_gen_toks=9,temperature=0 "
        "--inline --out out"
    )

    wanted = {("generate", "exact"): 1, ("lm-eval/sums", "exact_match,number"): 0.5}
    assert figures(Run.open("out")) == wanted
    (sent,) = [each for each in server.requests if each["messages"][-1]["content"] == "2 + 3 ="]
    assert sent["messages"][0] == {"role": "system", "content": "Add up.\n\n"}
    assert (sent.get("max_tokens") or sent["max_completion_tokens"], sent["stop"]) == (9, ["."])


def test_stored_answers_can_be_scored_by_another_evaluator_and_gated(own, serve):
    serve(lambda request: "It is 5.")
    evalray(
        "run --task lm-eval/sums --model openai/m --include-path own --apply-chat-template --inline --out out"
    )

    evalray("score out --evaluator numeric --inline")

    assert figures(Run.open("out"))["lm-eval/sums", "numeric"] == 0.5
    evalray("gate out --threshold exact_match,number=0.4")
    evalray("gate out --threshold exact_match,number=0.6", code=3)
    assert "2 + 3 =" in Run.open("out").report("html")


def test_a_job_names_tasks_with_arguments_and_paths_from_its_root(own, write_files, serve):
    server = serve(lambda request: "8")
    job = """
        models: [openai/m]
        generation: {max_tokens: 11}
        tasks:
          inline:
            lm-eval/sums: {args: {include_path: own, apply_chat_template: true}}
            short: {func: lm-eval/sums, args: {include_path: own, apply_chat_template: true, limit: 1}}
        """
    write_files({"jobs/both.yaml": job})

    Path("manifest.json").write_text(evalray("run both --dry-run").stdout)
    evalray("run --json manifest.json --inline --out out")

    found = {each["variant"]: (each["total"], each["mean"]) for each in Run.open("out").summary().to_pylist()}
    assert found == {"baseline": (2, 0.5), "short, baseline": (1, 0)}
    assert {each.get("max_tokens") or each["max_completion_tokens"] for each in server.requests} == {11}


def test_a_tag_runs_its_tasks_and_examples_are_drawn_as_in_lm_eval(own):
    assert len(assert_same("opinions", num_fewshot=3, system_instruction="Be fair.")) == 1


@pytest.mark.parametrize("by_size", ["true", "false"])
def test_a_group_weights_its_tasks_and_passes_on_its_overrides(own, write_files, by_size):
    group = f"""
        group: suite
        task:
          - {{task: reviews, num_fewshot: 1}}
          - group: inner
            task:
              - task: written_out
                dataset_path: json
                dataset_kwargs: {{data_files: {{test: examples.jsonl}}}}
                test_split: test
                output_type: multiple_choice
                doc_to_text: text
                doc_to_choice: [a, bb]
                doc_to_target: liked
            aggregate_metric_list: [{{metric: acc_norm}}]
        aggregate_metric_list: [{{metric: acc, weight_by_size: {by_size}}}]
        """
    write_files({"own/suite.yaml": group})
    assert {("lm-eval/suite", "acc"), ("lm-eval/suite::inner", "acc_norm")} < assert_same("suite").keys()


def test_the_headline_is_the_first_metric_that_the_task_lists(own, write_files):
    metrics = "metric_list: [{metric: acc_norm}, {metric: acc}]"
    write_files({"own/turned.yaml": f"include: reviews.yaml\ntask: turned\n{metrics}"})

    assert run(["lm-eval/turned"]).suite().columns[0].evaluator == "acc_norm"


def test_a_group_weights_a_metric_that_some_documents_lack_as_lm_eval_does(own, write_files):
    files = {
        "own/suite.yaml": "group: suite\ntask: [reviews, some]\naggregate_metric_list: [{metric: acc}]",
        "own/some.yaml": "include: reviews.yaml\ntask: some\nprocess_results: !function some.results",
        "own/some.py": "def results(doc, _):\n    return {'n': 1} | ({} if doc['liked'] else {'acc': 1})",
    }
    write_files(files)
    theirs = their_figures(reference(scripted_reference(MODEL.name), ["suite"], ["own"]))

    found = run(["lm-eval/suite", "lm-eval/reviews(num_fewshot=1)"], out="out")

    (group,) = found.task_groups().to_pylist()
    assert group["mean"] == pytest.approx(theirs["lm-eval/suite", "acc"])
    assert [(each.task, each.evaluator) for each in found.suite().columns] == [("lm-eval/suite", "acc")]
    compared = {each.task: each for each in found.compare(Run.open("out"), evaluators="acc").comparisons}
    assert compared["lm-eval/suite"].candidate_mean == pytest.approx(group["mean"])
    with pytest.raises(UsageError, match='The group "lm-eval/suite" holds it'):
        run(["lm-eval/suite", "lm-eval/reviews"])


def test_a_comparison_pairs_documents_whatever_their_prompts(own):
    baseline = run("lm-eval/reviews", out="none")
    Path("reviews.jsonl").write_text(Path("reviews.jsonl").read_text().replace("Film 7", "Play 7"))

    (found,) = run("lm-eval/reviews", num_fewshot=2, out="two").compare(baseline).comparisons

    assert (found.pairs, found.unpaired) == (7, {"content_differs": 1})
    assert [each.setting for each in found.settings] == ["dataset or prompt"]
    Path("own/helpers.py").write_text("def question(doc):\n    return doc['text']")
    with pytest.raises(UsageError, match="Repeat the baseline's command"):
        run("lm-eval/reviews", out="edited").compare(baseline)


def test_own_results_and_aggregations_get_the_values_that_they_would_in_lm_eval(own, write_files):
    task = """
        include: reviews.yaml
        task: custom
        tag: []
        process_docs: !function custom.dated
        process_results: !function custom.results
        metric_list:
          - {metric: spread, aggregation: !function custom.spread, higher_is_better: false}
          - {metric: late, aggregation: mean, higher_is_better: true}
          - {metric: known, aggregation: nanmean, higher_is_better: true}
        """
    code = """
        import datetime
        import numpy as np

        def dated(docs):
            return docs.map(lambda doc, n: {"day": datetime.date(2020, 1, n + 1)}, with_indices=True)

        def results(doc, found):
            day = doc["day"].day
            logprobs = np.array([each[0] for each in found])
            values = {"spread": (day % 2, logprobs, {1: None}), "undeclared": day}
            return values | {"known": day if day > 3 else float("nan")} | ({"late": day} if day > 4 else {})

        def spread(items):
            return sum(float(np.ptp(-each[1])) for each in items if each[:1] == (1,) and each[2][1] is None)
        """
    write_files({"own/custom.yaml": task, "own/custom.py": code})
    theirs = assert_same("custom")
    assert [theirs["lm-eval/custom", name] for name in ("late", "known", "undeclared")] == [6.5, 6, 4.5]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("doc_to_image: picture", "images"),
        ("doc_to_audio: sound", "audio"),
        ("generation_kwargs: {num_beams: 4}", "beam search"),
        ("generation_kwargs: {temperature: warm}", "not valid"),
    ],
)
def test_what_cannot_be_run_is_refused_before_any_data_is_read(write_files, more, cause):
    write_files({"own/odd.yaml": f"task: odd\ndataset_path: nowhere/nothing\n{more}\n"})
    with pytest.raises(UsageError, match=f'"lm-eval/odd" cannot be run: .*{cause}'):
        run("lm-eval/odd")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--task lm-eval/hellaswagg --model openai/m", 'Did you mean "hellaswag"?'),
        ("--task hellaswag --model openai/m", "is named lm-eval/NAME"),
        ("--task lm-eval/hellaswag", "needs a model"),
        ("--task lm-eval/t0_eval --model openai/m", "lm-eval cannot read its definition"),
        ("--task lm-eval/hellaswag --model openai/m --dataset sums.jsonl", "Leave out --dataset"),
        ("--task lm-eval/sums(shots=2) --model openai/m", 'There is no argument "shots"'),
        ("--task lm-eval/sums --model openai/m --include-path none", "none is no folder"),
        ("--task lm-eval/reviews --model anthropic/m --include-path own", "cannot give log-likelihoods"),
        ("--task generate --dataset sums.jsonl --num-fewshot 2", "--num-fewshot is for lm-eval/ tasks"),
    ],
)
def test_bad_usage_names_its_cause(own, arguments, message):
    assert message in refusal(arguments)
    assert not Path("out").exists()


def test_a_dry_run_lists_each_task_with_its_limit(own):
    printed = evalray(
        "run --task lm-eval/sums --task lm-eval/reviews --include-path own --limit 3 "
        "--model openai/m(base_url=http://127.0.0.1:1/v1) --dry-run --format json"
    ).stdout
    cells = [(each["task"], each["cases"], each["evaluators"]) for each in json.loads(printed)["cells"]]
    assert cells == [("lm-eval/sums", 2, ["exact_match,number"]), ("lm-eval/reviews", 3, ["acc"])]
    for each in json.loads(printed)["cells"]:
        assert each["estimate"]["input_tokens"] > each["cases"] and not each["estimate"]["cases_unfit"]


def test_a_sweep_stops_early_by_the_tasks_own_metric(own, serve):
    serve(lambda request: "5." if request["model"] == "right" else "0.")
    Path("sums.jsonl").write_text("".join(f'{{"a": {n}, "b": {5 - n}}}\n' for n in range(300)))

    options = {"apply_chat_template": True, "until": "best", "concurrency": 2}
    stopping = run("lm-eval/sums", models=["openai/wrong", "openai/right"], **options).stopping

    assert (stopping.best, stopping.figures[0].evaluator) == ("openai/right", "exact_match,number")
    assert stopping.saved > 0.5
