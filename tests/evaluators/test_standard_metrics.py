import random
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
import sacrebleu

from evalray import Case
from evalray.api.evaluate import evaluate
from evalray.core.errors import UsageError
from evalray.core.evaluator import EvaluationData
from evalray.evaluators.metrics import embedding
from evalray.evaluators.registry import get_evaluator
from tests.support.parts import require
from tests.support.runs import only_entry

pytestmark = pytest.mark.slow

WORDS = ["the", "The", "cat", "dog,", "sat", "über", "a", "mat."]


def scored(spec, answer, target):
    return get_evaluator(spec).evaluate(
        EvaluationData(input="q", actual_output=answer, expected_output=target)
    )


def run_of(answers, targets, evaluators, engine="inline"):
    cases = [
        Case(input=answer, expected_output=target) for answer, target in zip(answers, targets, strict=True)
    ]
    return evaluate(lambda case: case.input, cases, evaluators, out="run", engine=engine, fail_on_error=1)


def sentences(seed, count, longest):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, longest))) for _ in range(count)]


@pytest.mark.parametrize(
    ("count", "longest"), [(80, 9), (4, 7), (10, 2)], ids=["usual", "smoothed", "no-4-grams"]
)
def test_bleu_and_chrf_equal_sacrebleus_corpus_scores(count, longest):
    answers = [*sentences(0, count - 1, longest), " "]
    references = [sentences(seed, count, 12) for seed in (1, 2)]
    metrics = {
        "bleu": sacrebleu.BLEU(),
        "bleu(name='a', tokenize='char', lowercase=True)": sacrebleu.BLEU(tokenize="char", lowercase=True),
        "chrf": sacrebleu.CHRF(),
        "chrf(name='b', word_order=2)": sacrebleu.CHRF(word_order=2),
    }
    run = run_of(answers, map(list, zip(*references, strict=True)), list(metrics))

    expected = [metric.corpus_score(answers, references).score for metric in metrics.values()]
    assert run.summary()["mean"].to_pylist() == pytest.approx(expected, abs=1e-9)
    signatures = run.query("SELECT DISTINCT metadata ->> 'signature' AS s FROM scores")["s"].to_pylist()
    assert set(signatures) == {str(metric.get_signature()) for metric in metrics.values()}


def test_rouge_takes_the_closest_reference():
    assert scored("rouge", "the cat sat down", ["a dog", "The cat lay down."]).value == pytest.approx(3 / 4)
    assert scored("rouge(kind=2)", "the cat sat down", "the cat lay down").value == pytest.approx(1 / 3)
    assert scored("rouge(stem=True)", "running dogs", "runs dog").value == 1
    with pytest.raises(ValueError, match="Use chrf"):
        scored("rouge(ascii_only=true)", "猫が座った", "猫が座った")


@pytest.mark.parametrize(
    ("spec", "answer", "target", "value"),
    [
        ("rouge", "Зима 2020 была тёплой", "Цены выросли летом 2020", 1 / 4),
        ("rouge", "猫が座った。", "猫が座った", 1),
        ("rouge(kind=2)", "我喜欢猫", "我喜欢狗", 2 / 3),
        ("rouge", "बिल्ली सो रही", "बिल्ली खा रही", 2 / 3),
        ("rouge", "bàn", "bán", 0),
        ("rouge", "Cafe\u0301 GRÖSSE", "café größe", 1),
        ("rouge(stem=true)", "“running” dogs—café", "runs dog café", 1),
        ("rouge(ascii_only=true)", "café", "caf", 1),
        ("bleu(tokenize=zh)", "今天天气很好。", "今天天气很好。", 100),
        ("bleu(tokenize=char)", "วันนี้อากาศดี", "วันนี้อากาศดี", 100),
        ("bleu", "He wrote the sign 猫 on the wall", "He wrote the sign 猫 on the wall", 100),
        ("bleu", "오늘은 날씨가 정말 좋습니다", "오늘은 날씨가 정말 좋습니다", 100),
    ],
)
def test_overlap_is_measured_in_any_script(spec, answer, target, value):
    assert scored(spec, answer, target).value == pytest.approx(value)


@pytest.mark.parametrize("text", ["今天天气很好。", "我喜欢用Python和JavaScript", "猫が座った", "วันนี้อากาศดี"])
def test_bleu_names_its_option_for_a_script_without_spaces(text):
    with pytest.raises(ValueError, match="tokenize=zh"):
        scored("bleu", text, text)


@pytest.mark.parametrize(
    ("answer", "target", "passed"),
    [
        (r"So it is $\boxed{\sqrt{12}}$.", r"2\sqrt{3}", True),
        ("The answer is 2", r"2\sqrt{3}", False),
        ("The answer is 0.5", r"$\frac{1}{2}$", True),
        (r"\boxed{(x+1)^2}", ["7", "x^2+2x+1"], True),
        (r"\boxed{\frac{1}{100000}}", 1e-5, True),
        ("It costs 1,000", 1000, True),
        (r"<think>\boxed{4}</think> \boxed{5}", r"Two and two make $\boxed{4}$.", False),
        (r"\boxed{3 \times 10^{-19}}", r"1.6 \times 10^{-19}", False),
        (r"\boxed{16 \times 10^{-20}}", r"1.6 \times 10^{-19}", True),
        (r"\boxed{1.6 \times 10^{-19} \text{ C}}", 1.6e-19, True),
        (r"\boxed{1.6 \times 10^{-19}}", "1.6e-19", True),
        ("The answer is 1.6e-19", r"1.6 \times 10^{-19}", True),
        ("The answer is 1.6e-19", "1.6", False),
        (r"\boxed{0}", r"1.6 \times 10^{-19}", False),
        (r"\boxed{0.0000002}", "0.0000001", False),
        (r"\boxed{q = 0.0000002}", "0.0000001", False),
        (r"\boxed{(1, 0.0000002)}", "(1, 0.0000001)", False),
        (r"\boxed{\{0.0000002, 1\}}", r"\{1, 0.0000002\}", True),
        (r"\boxed{0.333333}", r"\frac{1}{3}", True),
        (r"\boxed{\sin^2 1 + \cos^2 1 - 1}", "0", True),
        (r"\boxed{0.05\%}", "0.0005", True),
        (r"\boxed{[0, \infty)}", r"[0,\infty)", True),
        (r"\boxed{\begin{pmatrix} 1 \\ 0 \end{pmatrix}}", r"\begin{pmatrix} 1 \\ 0 \end{pmatrix}", True),
        (r"I get \boxed{3}. No, \boxed{5}", "5", True),
        (r"I get \boxed{3}. No, \boxed{5}", "3, 5", False),
        (r"$\boxed{5}$, and again $\boxed{5}$. I put it in \boxed{}.", "5", True),
        (r"$x = \boxed{3}$ or $x = \boxed{5}$", "5, 3", True),
        (r"\boxed{3} or \boxed{5}", "5", False),
        (r"\boxed{3}. Wait. The final answer is $5$. I hope it is correct.", "5", True),
        ("Final Answer: The final answer is $\\frac{1}{2}$. I hope it is correct.", "0.5", True),
        ("#### 42\n\nCheck: 42 / 6 = 7", "Six times 7.\n#### 42", True),
        ("**Final Answer**\n\\[\n\\boxed{7}\n\\]", "7", True),
        ("Answer: 2 + 3 = 5 boys.\nSo there are 10 shoes.", "10", True),
        ('{"answer": 42, "confidence": 0.9}', "42", True),
        ("6 bags.\n### Answer\nJanet makes **\\$42** every day.", "42", True),
        ("The answer is the sum of 40 and 2.\nSo 42", "42", True),
        ("The answer is 6 * 7 = 42.", "42", True),
        (r"<answer>2\sqrt{3}</answer>", r"\sqrt{12}", True),
        (r"The answer is 2\sqrt{3}.", "2", False),
        (r"The answer is 5 \text{ cm}, as 10 / 2 shows.", "5", True),
        ("The answer is $5$. If x were 2, the answer would be $7$.", "5", True),
        pytest.param("$ \\[ 1 + " * 20_000 + r"\boxed{5}", "5", True, id="long"),
    ],
)
def test_math_reads_bare_and_delimited_targets(answer, target, passed):
    assert scored("math", answer, target).passed is passed


def test_math_takes_no_step_of_a_reply_that_was_cut_off_for_its_answer(score):
    assert score("math", "Okay, so we have $4$ and", "4", finish_reason="length").label == "unparsed"
    assert score("math", r"So \boxed{4}. Next", "4", finish_reason="length").passed


def test_math_labels_an_answer_without_an_expression_and_works_off_the_main_thread():
    assert scored("math", "I cannot say.", "4").label == "unparsed"
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(scored, "math", "$1/2$", "0.5").result().passed


def test_an_expression_that_math_verify_cannot_finish_is_an_error_and_no_miss(engine):
    entry = only_entry(run_of([r"\boxed{9^{9^{9^{9}}}}"], ["1"], "math", engine))

    assert (entry["scored"], entry["evaluator_errors"]) == (0, 1)


def test_embedding_similarity_equals_the_librarys_from_one_model_and_few_batches(monkeypatch):
    require(find_spec("sentence_transformers") is not None, "sentence-transformers is not installed")
    import sentence_transformers

    models, batches = [], []

    class Counted(sentence_transformers.SentenceTransformer):
        def __init__(self, name):
            super().__init__(name)
            models.append(self)

        def encode(self, texts, **options):
            batches.append(texts)
            return super().encode(texts, **options)

    monkeypatch.setattr(sentence_transformers, "SentenceTransformer", Counted)
    monkeypatch.setattr(embedding, "_encoders", {})
    answers, targets = [*sentences(0, 39, 9), "cat " * 300], ["A cat sat on a mat.", "Stocks fell."]
    run = run_of(answers, [targets] * 40, "embedding_similarity(threshold=0.5)")

    [model] = models
    assert len(batches) < 10
    expected = model.similarity(model.encode(answers), model.encode(targets)).numpy().max(axis=1)
    rows = run.query(
        "SELECT value, passed, label FROM scores JOIN outcomes USING (outcome_id) ORDER BY position"
    )
    assert rows["value"].to_pylist() == pytest.approx(expected, abs=1e-4)
    assert rows["passed"].to_pylist() == list(expected >= 0.5)
    assert rows["label"].to_pylist() == [None] * 39 + ["truncated"]
    with pytest.raises(UsageError, match="is no folder"):
        get_evaluator("embedding_similarity(model='./no/such/folder')").prepare()
