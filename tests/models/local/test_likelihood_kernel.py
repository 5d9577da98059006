import random

import pytest

from evalray.models.failures import Rejected
from evalray.models.likelihood import Window
from evalray.models.windows import encode_choices, encode_rolling, total
from tests.support.tiny_model import plain_logits, plain_logprob, small_model, smol_tokenizer, tiny_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tokenizer():
    return smol_tokenizer()


@pytest.fixture
def kernel(tokenizer, monkeypatch):
    from evalray.models.local import likelihood, likelihood_passes

    # Passes this short end inside the examples, the questions and the choices.
    monkeypatch.setattr(likelihood_passes, "CPU_PASS", 7)
    monkeypatch.setattr(likelihood_passes, "ACCELERATOR_PASS", 7)
    return likelihood


def alone(model, window):
    logits = plain_logits(model, window.inputs)[-len(window.targets) :]
    logprob = sum(
        row[token].item() for row, token in zip(logits.log_softmax(-1), window.targets, strict=True)
    )
    return pytest.approx(logprob, abs=1e-4), tuple(logits.argmax(-1).tolist()) == window.targets


def assert_scores_as_if_alone(kernel, model):
    rng = random.Random(0)

    def tokens(count):
        return tuple(rng.choices(range(3, 50), k=count))

    examples, requests = tokens(9), []
    for context in (examples + tokens(6), tokens(1), examples + tokens(2), tokens(4), examples):
        long = tokens(4)
        choices = [long, tokens(1), long[:2], tokens(2), long]
        requests.append([Window(context + choice[:-1], choice) for choice in choices])
    scored = [[(each.logprob, each.greedy) for each in request] for request in kernel.score(model, requests)]
    expected = [[alone(model, window) for window in request] for request in requests]
    assert scored == expected, model.config.model_type


def test_sharing_prefixes_changes_no_score_in_any_architecture_that_shares_them(kernel, tokenizer):
    from evalray.models.local.prefixes import MASKABLE_MODELS

    for architecture in sorted(MASKABLE_MODELS):
        assert_scores_as_if_alone(kernel, small_model(tokenizer, architecture))


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("mistral", {"sliding_window": 8}),
        ("gemma2", {"sliding_window": 8}),
        ("bloom", {}),
        ("mamba", {}),
        ("llama", {"attn_implementation": "eager"}),
    ],
)
def test_sliding_windows_alibi_recurrence_and_eager_attention_score_right(
    kernel, tokenizer, architecture, settings
):
    assert_scores_as_if_alone(kernel, small_model(tokenizer, architecture, **settings))


def test_examples_and_questions_are_computed_once_and_logits_only_for_choices(kernel, tokenizer):
    model = small_model(tokenizer)
    read, predicted = [], []
    model.get_input_embeddings().register_forward_hook(lambda _, __, out: read.append(out.shape[:2].numel()))
    model.get_output_embeddings().register_forward_hook(lambda _, __, out: predicted.append(out.shape[1]))
    examples = tuple(range(20))
    questions = [(30, 31, 32), (33, 34, 35)]
    choices = [(40, 41), (42, 43), (44, 45), (46, 47)]
    kernel.score(model, [[Window(examples + q + c[:1], c) for c in choices] for q in questions])
    assert sum(read) == 20 + 2 * (3 + 4)
    assert sum(predicted) == 2 * (1 + 4)


def test_only_the_models_own_continuation_is_greedy(kernel, tokenizer):
    model = small_model(tokenizer)
    first = plain_logits(model, [5, 6])[-1].argmax().item()
    second = plain_logits(model, [5, 6, first])[-1].argmax().item()
    windows = [Window((5, 6, first), (first, last)) for last in (second, (second + 1) % 50)]
    assert [each.greedy for each in kernel.score(model, [windows])[0]] == [True, False]


def test_trailing_space_is_scored_with_the_continuation(kernel, tokenizer):
    [window] = encode_choices(tokenizer, 99, "The sky is ", ["blue today"])
    assert tokenizer.decode(window.inputs) == "The sky is blue"
    assert tokenizer.decode(window.targets) == " blue today"


@pytest.mark.parametrize(
    ("context", "choices", "before", "scored"),
    [
        ("It built its n", ["ose in it", "est in it"], "It built its", [" nose in it", " nest in it"]),
        ("It built its n", [" and m", "est"], "It built its", [" n and m", " nest"]),
        ("in th", ["e"], "in", [" the"]),
        ("n", ["ose", "est"], "<|im_start|>", ["nose", "nest"]),
        ("Say (", [")", "a)"], "Say", [" ()", " (a)"]),
        ("答案是", ["北京", "上海"], "答案是", ["北京", "上海"]),
    ],
)
def test_every_character_of_a_choice_is_scored_after_the_same_tokens(
    kernel, tokenizer, context, choices, before, scored
):
    windows = encode_choices(tokenizer, 99, context, choices)
    assert [tokenizer.decode(each.targets) for each in windows] == scored
    assert {
        tokenizer.decode(each.inputs[: len(each.inputs) + 1 - len(each.targets)]) for each in windows
    } == {before}


def test_choices_that_end_a_word_differ_as_the_whole_texts_do(kernel, tokenizer):
    model, context = tiny_model(tokenizer), "The bird built its n"
    choices = ["ose in the tree", "est in the tree"]
    [scored] = kernel.score(model, [encode_choices(tokenizer, 99, context, choices)])
    expected = [plain_logprob(model, tokenizer.encode(context + each), 4) for each in choices]
    assert [each.logprob for each in scored] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "adds", [{}, {"add_bos_token": True}, {"add_bos_token": True, "add_eos_token": True}]
)
@pytest.mark.parametrize("spelt", ["", "<|im_start|>"])
def test_a_text_gets_one_start_token_and_no_end_token(kernel, adds, spelt):
    tokenizer = smol_tokenizer(**adds)
    [window] = encode_rolling(tokenizer, 99, f"{spelt}Good day")
    assert tokenizer.decode([window.inputs, window.targets]) == ["<|im_start|>Good", "Good day"]
    [window] = encode_choices(tokenizer, 99, f"{spelt}Good", [" day"])
    start = "<|im_start|>" if adds or spelt else ""
    assert tokenizer.decode([window.inputs, window.targets]) == [f"{start}Good", " day"]


def test_an_empty_context_is_the_start_token(kernel, tokenizer):
    [window] = encode_choices(tokenizer, 99, "", ["Good day"])
    assert tokenizer.decode(window.inputs) == tokenizer.bos_token + "Good"


def test_a_long_context_loses_its_start_and_says_so(kernel, tokenizer):
    windows = encode_choices(tokenizer, 3, "one two three", [" four", " four five"])
    assert [tokenizer.decode(window.inputs) for window in windows] == ["one two three", " two three four"]
    [scored] = kernel.score(tiny_model(tokenizer), [windows])
    assert [(each.tokens, each.truncated) for each in scored] == [(1, False), (2, True)]


@pytest.mark.parametrize(("continuation", "cause"), [("", "adds no token"), (" a b c d", "has 4 tokens")])
def test_a_continuation_that_cannot_be_scored_is_rejected(kernel, tokenizer, continuation, cause):
    with pytest.raises(Rejected, match=cause):
        encode_choices(tokenizer, 3, "in th", [continuation])


def test_rolling_windows_predict_each_token_once(kernel, tokenizer):
    model = tiny_model(tokenizer)
    windows = encode_rolling(tokenizer, 3, "a b c d e f g")
    assert [(tokenizer.decode(each.inputs), tokenizer.decode(each.targets)) for each in windows] == [
        (tokenizer.bos_token + "a b", "a b c"),
        (" c d e", " d e f"),
        (" d e f", " g"),
    ]
    [parts] = kernel.score(model, [windows])
    assert [(part.logprob, part.greedy) for part in parts] == [alone(model, window) for window in windows]
    assert total(parts).tokens == 7
