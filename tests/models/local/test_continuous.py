"""Continuous batching and kept prefixes give what a plain forward pass gives, and read less."""

import random
from collections import deque

import pytest

from evalray.models.likelihood import Window
from evalray.models.local.batch import Batch, QueuedCall, TokenJob, in_order
from tests.support.tiny_model import plain_logits, plain_logprob, small_model, smol_tokenizer

rng = random.Random(0)
EXAMPLES, OTHER_EXAMPLES = rng.choices(range(3, 50), k=40), rng.choices(range(3, 50), k=21)


@pytest.fixture(scope="module")
def tokenizer():
    return smol_tokenizer()


@pytest.fixture
def kept(tokenizer, monkeypatch):
    from evalray.models.local import continuous
    from evalray.models.local.prefixes import KeptPrefix

    for size in ("CPU_PASS", "ACCELERATOR_PASS"):
        monkeypatch.setattr(continuous, size, 32)
    monkeypatch.setattr(continuous, "_STEPS_BETWEEN_REFILLS", 2)
    return KeptPrefix()


def write(model, tokenizer, asked, kept, rows=3, wanted=lambda draft: True):
    from evalray.models.local.continuous import generate
    from evalray.models.local.draft import Draft

    drafts = [Draft(tokenizer, prompt, {"max_tokens": count}, set()) for prompt, count in asked]
    waiting, running = deque(drafts), []

    def refill():
        running[:] = [draft for draft in running if not draft.finish_reason and wanted(draft)]
        joining = [waiting.popleft() for _ in range(min(rows - len(running), len(waiting)))]
        running.extend(joining)
        return joining

    ended = list(generate(model, refill, wanted, 1000, kept))
    return [draft.tokens for draft in drafts], [drafts.index(draft) for draft in ended]


def assert_greedy(model, asked, replies):
    for (prompt, count), reply in zip(asked, replies, strict=True):
        likeliest = plain_logits(model, prompt + reply[:-1])[-count:].argmax(-1).tolist()
        assert reply == likeliest, model.config.model_type


def tokens_read(model):
    counts = []
    model.get_input_embeddings().register_forward_hook(
        lambda _, __, out: counts.append(out.shape[:2].numel())
    )
    return counts


@pytest.mark.slow
def test_replies_that_join_and_leave_are_those_of_plain_passes_in_every_architecture(tokenizer, kept):
    from evalray.models.local.onednn import pack_linear_layers
    from evalray.models.local.prefixes import MASKABLE_MODELS

    asked = [([5], 7), ([5, 6, 7], 2), ([9, 8], 4), ([*EXAMPLES, 4], 3), (OTHER_EXAMPLES, 1)]
    asked += [([*EXAMPLES, 5, 6], 6), (EXAMPLES[:30], 2), (EXAMPLES[:30], 3)]
    eager = [("llama", {"attn_implementation": "eager"})]
    for architecture, settings in [(name, {}) for name in sorted(MASKABLE_MODELS)] + eager:
        model, reference = (small_model(tokenizer, architecture, **settings) for _ in range(2))
        pack_linear_layers(model)
        kept.take()
        assert_greedy(reference, asked, write(model, tokenizer, asked, kept)[0])


@pytest.mark.slow
def test_short_replies_pass_a_long_one_and_an_unwanted_one_is_dropped(tokenizer, kept):
    asked = [([5], 20), ([6], 20), *(([token], 2) for token in range(7, 11))]
    model = small_model(tokenizer)
    replies, ended = write(model, tokenizer, asked, kept, rows=2, wanted=lambda draft: draft.prompt != [6])
    assert ended == [2, 3, 4, 5, 0]
    assert len(replies[1]) == 1


@pytest.mark.slow
def test_examples_are_read_once_for_all_batches_of_either_kind(tokenizer, kept):
    from evalray.models.local.likelihood import score

    model, reference = small_model(tokenizer), small_model(tokenizer)
    read = tokens_read(model)
    for first in (3, 13):
        asked = [([*EXAMPLES, token, 4], 3) for token in range(first, first + 5)]
        assert_greedy(reference, asked, write(model, tokenizer, asked, kept)[0])
        text = [*EXAMPLES, first + 20, 4, 5]
        [[found]] = score(model, [[Window(tuple(text[:-1]), (4, 5))]], kept)
        assert found.logprob == pytest.approx(plain_logprob(reference, text, 2), abs=1e-4)
    assert sum(read) == len(EXAMPLES) + 2 * (5 * (2 + 2) + 2)
    assert {states.shape[::2] for layer in kept.layers for states in layer} == {(1, len(EXAMPLES) + 2)}


@pytest.mark.slow
def test_a_likelihood_is_right_whatever_was_kept(tokenizer, kept):
    from evalray.models.local.likelihood import score

    model = small_model(tokenizer)
    texts = [
        (EXAMPLES, 2),
        (EXAMPLES, 2),
        (EXAMPLES, 39),
        (EXAMPLES[:9], 3),
        (EXAMPLES, 1),
        (OTHER_EXAMPLES, 5),
    ]
    for text, count in texts:
        [[found]] = score(model, [[Window(tuple(text[:-1]), tuple(text[-count:]))]], kept)
        assert found.logprob == pytest.approx(plain_logprob(model, text, count), abs=1e-3)


@pytest.mark.slow
def test_an_overflow_does_not_reach_the_next_reply_in_its_slot(tokenizer, kept):
    model = small_model(tokenizer)
    model.get_input_embeddings().weight.data[49] = float("nan")
    asked = [([5, 6, 7, 8, 9, 10], 9), ([49] * 8, 1), ([7], 4)]
    assert_greedy(model, asked[2:], write(model, tokenizer, asked, kept, rows=2)[0][2:])


def queued(tokens, batch_size=64, opening=()):
    call = QueuedCall(None, True, batch_size, None)
    call.job = TokenJob(None, None, -tokens, tokens, opening)
    return call


def test_a_batch_is_refilled_in_order_within_its_room_and_then_from_arrivals():
    first, second, long, late = queued(40), queued(10), queued(60), queued(5)
    batch = Batch(deque([first, second, long]), 100, lambda: [late])
    assert batch.calls == [first, second]
    first.answer(None)
    assert batch.refill() == []
    second.answer(None)
    assert batch.refill() == [long]
    assert not late.started.done()
    long.answer(None)
    assert batch.refill() == [late]


def test_only_so_many_calls_pass_a_slow_one_while_its_timeout_runs():
    batch = Batch(deque(queued(1, batch_size=2) for _ in range(50)), 100, list)
    slow, *joined = batch.calls
    while joined:
        joined[0].answer(None)
        joined = batch.refill()
    assert batch.taken < 10
    slow.answer(None)
    assert len(batch.refill()) == 2


def test_a_batch_size_of_one_shares_nothing():
    waiting = deque([queued(1), queued(1, batch_size=1), queued(1)])
    for is_isolated in (False, True, False):
        batch = Batch(waiting, 100, list)
        [call] = batch.calls
        call.answer(None)
        assert (batch.is_isolated, batch.refill()) == (is_isolated, [])


def test_calls_go_by_length_but_those_with_one_opening_stay_together():
    calls = [
        queued(9, opening=(1,)),
        queued(2, opening=(1,)),
        queued(7, opening=(2,)),
        queued(5, opening=(3,)),
    ]
    assert in_order(reversed(calls)) == calls
