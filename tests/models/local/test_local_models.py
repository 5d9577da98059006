import asyncio
import copy
import shutil
import threading
import weakref
from collections import Counter

import pytest

from evalray import Case, get_model
from evalray.api.launching import run_plan
from evalray.core.errors import ModelError, UsageError
from evalray.core.options import make_plan
from evalray.core.plan import Cell
from evalray.core.source import Source
from tests.support.tiny_model import SMOL, require_smol, save_tiny_model, smol_tokenizer

pytestmark = pytest.mark.slow

PROMPTS = [f"Read this first. Then {'count ' * number}to {number}:" for number in (1, 40, 3, 9, 0)]


@pytest.fixture(scope="module")
def tokenizer():
    return smol_tokenizer()


@pytest.fixture(scope="module")
def name(tmp_path_factory, tokenizer):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"), tokenizer)


@pytest.fixture
def batches(monkeypatch, tokenizer):
    """The size of each batch as it starts."""
    from evalray.models.local import batcher

    sizes, real = [], batcher.Batch

    def batch(*given):
        made = real(*given)
        sizes.append(made.taken)
        return made

    monkeypatch.setattr(batcher, "Batch", batch)
    return sizes


def together(calls):
    """The batcher is held until every call has reached it, so they share a round on a busy machine too."""
    from evalray.models.local.batcher import batcher

    async def gather():
        tasks = list(map(asyncio.ensure_future, calls))
        while batcher._arrivals.qsize() + sum(task.done() for task in tasks) < len(tasks):
            await asyncio.sleep(0.001)
        arrived.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    arrived = threading.Event()
    batcher._thread.submit(arrived.is_set).result()  # An earlier round could otherwise take the first call.
    batcher._thread.submit(arrived.wait)
    try:
        return asyncio.run(gather())
    finally:
        arrived.set()


def by_transformers(name, tokenizer, tokens, count):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name.removeprefix("hf/"))
    inputs = torch.tensor([tokens])
    made = model.generate(inputs, attention_mask=torch.ones_like(inputs), max_new_tokens=count)
    return tokenizer.decode(made[0, len(tokens) :], skip_special_tokens=True)


def run(names, task, folder, cases=6, **options):
    source = Source([Case(input=f"Question {number}") for number in range(cases)])
    cells = [Cell(title, source, task, name, client=get_model(name)) for title in "ab" for name in names]
    return run_plan(make_plan(cells, {"out": folder, "engine": "inline"} | options))


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mistral", "bloom", "mamba"])
def test_a_batch_whose_rows_end_apart_equals_transformers_one_by_one(
    tmp_path, tokenizer, architecture, batches, monkeypatch
):
    for size in ("_CPU_PASS", "_ACCELERATOR_PASS"):  # So that short prompts join apart.
        monkeypatch.setattr(f"evalray.models.local.generation.{size}", 32)
    name = save_tiny_model(tmp_path, tokenizer, architecture, initializer_range=0.5)
    model, asked = get_model(name), list(zip(PROMPTS, (12, 2, 7, 1, 9), strict=True))
    replies = together(model.complete(prompt, max_tokens=count) for prompt, count in asked)
    assert max(batches) > 1
    for reply, (prompt, count) in zip(replies, asked, strict=True):
        assert reply.text == by_transformers(name, tokenizer, tokenizer.encode(prompt), count)
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (len(tokenizer.encode(prompt)), count)
        assert reply.finish_reason == "length"


def test_a_shared_prefix_is_computed_once_and_an_ended_row_not_at_all(name, monkeypatch):
    from transformers import LlamaModel

    shapes, real = [], LlamaModel.forward

    def forward(self, **given):
        shapes.append(tuple(given["input_ids"].shape))
        return real(self, **given)

    model = get_model(name)
    together([model.complete("Load", max_tokens=1)])
    monkeypatch.setattr(LlamaModel, "forward", forward)
    monkeypatch.setattr("evalray.models.local.continuous.ACCELERATOR_PASS", 256)  # As on a CPU.
    prefix = " one two" * 50
    together(
        [model.complete(f"{prefix} six", max_tokens=4), model.complete(f"{prefix} three four", max_tokens=2)]
    )
    assert shapes == [(1, 102), (1, 1), (2, 1), (1, 1), (1, 1)]
    shapes.clear()
    for batch_size in (2, 1):
        together([get_model(name, batch_size=batch_size).complete(f"{prefix} ten", max_tokens=1)])
    assert shapes == [(1, 1), (1, 101)]


def test_a_later_call_joins_a_running_batch_but_passes_no_call_that_cannot(name):
    model, ended = get_model(name), []

    async def note(label, call):
        await call
        ended.append(label)

    async def calls():
        long = asyncio.create_task(note("long", model.complete("Once", max_tokens=200)))
        await model.complete("Twice", max_tokens=1)
        await note("joined", model.complete("Thrice", max_tokens=1))
        other = note("likelihood", model.loglikelihood("A", [" b"]))
        await asyncio.gather(long, other, note("last", model.complete("Again", max_tokens=1)))

    asyncio.run(calls())
    assert ended[:2] == ["joined", "long"]


def test_a_conversation_goes_through_the_chat_template(name, tokenizer):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    prompt = (
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    )
    reply = get_model(name).generate_sync(messages, max_tokens=5)
    assert reply.text == by_transformers(name, tokenizer, tokenizer.encode(prompt), 5)


def test_a_raw_prompt_that_spells_out_the_start_token_gets_no_second(tmp_path):
    model = get_model(save_tiny_model(tmp_path, smol_tokenizer(add_bos_token=True)), max_tokens=3)
    bare, spelt = together([model.complete("Once"), model.complete("<|im_start|>Once")])
    assert bare == spelt
    assert bare.usage.input_tokens == 2


def test_a_stop_that_spans_tokens_ends_the_reply(name):
    model = get_model(name, max_tokens=30)
    short, whole = together([model.complete("Once", max_tokens=20), model.complete("Once")])
    stop = whole.text[len(short.text) - 2 : len(short.text) + 2]
    [reply] = together([model.complete("Once", stop=["never written", stop])])
    assert (reply.text, reply.finish_reason) == (whole.text.split(stop)[0], "stop")
    assert reply.usage.output_tokens < 24


def test_a_seed_gives_the_same_sample_in_any_batch(name):
    model = get_model(name, temperature=1, top_p=0.9, max_tokens=6)
    [alone] = together([model.complete(PROMPTS[0], seed=1)])
    crowd = together(model.complete(prompt, seed=seed) for seed in (1, 2) for prompt in PROMPTS)
    assert crowd[0].text == alone.text != crowd[len(PROMPTS)].text


def test_samples_follow_the_temperature_and_top_p(tokenizer):
    import torch

    from evalray.models.local.draft import Draft

    draft = Draft(tokenizer, [1], {"max_tokens": 1, "temperature": 0.5, "top_p": 0.9, "seed": 0}, set())
    draft.restart()
    counts = Counter(draft.sample(torch.tensor([1.0, 2.0, 4.0]).log()) for _ in range(2000))
    assert counts[0] == 0
    assert counts[2] / 2000 == pytest.approx(16 / 20, abs=0.03)


def test_a_batch_that_runs_out_of_memory_is_split(tmp_path, tokenizer, monkeypatch):
    import torch
    from transformers import LlamaModel

    model, real = get_model(save_tiny_model(tmp_path, tokenizer, seed=5), max_tokens=4), LlamaModel.forward
    expected = together(model.complete(prompt) for prompt in PROMPTS)

    def forward(self, **given):
        if given["attention_mask"][:, 0, 0].numel() > 30:
            torch.empty(1 << 50, dtype=torch.uint8, device=self.device)
        return real(self, **given)

    monkeypatch.setattr(LlamaModel, "forward", forward)
    replies = together(model.complete(prompt) for prompt in PROMPTS)
    assert "out of memory on one request" in str(replies.pop(1))
    assert replies == expected[:1] + expected[2:]


def test_a_prompt_beyond_the_context_is_an_error_or_is_cut(name):
    model = get_model(name, max_length=20, max_tokens=4)
    refused, fine = together([model.complete(PROMPTS[1]), model.complete("Once")])
    assert isinstance(refused, ModelError)
    assert "context holds 20" in str(refused)
    assert fine.text
    [cut] = together([get_model(model, truncate=True).complete(PROMPTS[1])])
    assert (cut.usage.input_tokens, cut.finish_reason) == (16, "length")


def test_tools_reach_a_template_that_has_them(name, tmp_path):
    tools = [{"name": "add", "description": "Adds two numbers."}]
    with pytest.raises(ModelError, match="no place for tools"):
        get_model(name).generate_sync("Hi", tools=tools)
    folder = shutil.copytree(name.removeprefix("hf/"), tmp_path / "copy")
    (folder / "chat_template.jinja").write_text("{{ tools[0].function.description }}")
    model = get_model(f"hf/{folder}", max_tokens=3)
    chat, raw = together([model.generate("Hi", tools=tools), model.complete("Adds two numbers.")])
    assert chat == raw


@pytest.mark.parametrize(
    ("written", "text", "arguments"),
    [
        (
            '<think>Hm.</think>So. <tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>',
            "So.",
            [{"a": 1}],
        ),
        ('{"name": "add", "parameters": {"a": 1}}', "", [{"a": 1}]),
        ('{"name": "Ada"}', '{"name": "Ada"}', []),
        ("42", "42", []),
    ],
)
def test_tool_calls_are_read_from_the_text(written, text, arguments):
    require_smol("tokenizer.json")
    from evalray.models.local.chat import read_reply

    reply = read_reply(written, has_tools=True)
    assert (reply.text, [call.arguments for call in reply.tool_calls]) == (text, arguments)


def test_the_fingerprint_follows_the_weights(name, tmp_path, tokenizer):
    folder = shutil.copytree(name.removeprefix("hf/"), tmp_path / "copy")
    model = get_model(f"hf/{folder}", batch_size=2)
    assert model.identity() == get_model(name).identity() != get_model(name, dtype="bfloat16").identity()
    save_tiny_model(folder, tokenizer, seed=1)
    with pytest.raises(ModelError, match="changed after the run began"):
        get_model(model, device="cpu").generate_sync("Hi")
    model.check()
    assert model.identity() != get_model(name).identity()


def test_what_is_no_checkpoint_is_refused_before_the_run(name, tmp_path):
    for wrong, cause in [(tmp_path, "lacks"), (tmp_path / "absent", "no folder")]:
        with pytest.raises(UsageError, match=cause):
            get_model(f"hf/{wrong}").check()
    with pytest.raises(UsageError, match="typical_p"):
        get_model(name, extra_body={"typical_p": 0.1}).check()


def test_a_checkpoint_without_a_tokenizer_stops_the_run(name, tmp_path):
    folder = shutil.copytree(name[3:], tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(UsageError, match=r"(?i)cannot be loaded.*tokenizer"):
        run([f"hf/{folder}"], two_turns, tmp_path / "run")


async def two_turns(case):
    first = await get_model().generate(case.input, max_tokens=2)
    await asyncio.sleep(0.03 * int(case.input[-1]))
    return (await get_model().generate(first.text, max_tokens=2)).text


def test_a_sweep_loads_each_checkpoint_once_and_holds_one(tmp_path, tokenizer, monkeypatch):
    from evalray.models.local import runtime
    from evalray.models.local.batcher import batcher

    names = [save_tiny_model(tmp_path / str(seed), tokenizer, seed=seed) for seed in (11, 12, 13)]
    alive, loads, real = weakref.WeakSet(), [], runtime._load

    def load(location, *rest):
        loads.append((f"hf/{location}", len(alive)))
        alive.add(model := real(location, *rest))
        return model

    batcher.release()
    monkeypatch.setattr(runtime, "_load", load)
    outcomes = run(names, two_turns, tmp_path / "run").outcomes()
    assert outcomes["status"].to_pylist() == ["ok"] * 36
    assert loads == [(name, 0) for name in names]


def test_on_ray_one_actor_takes_all_the_cores(name, tmp_path, ray_cluster):
    import ray

    async def task(case):
        await get_model().generate(case.input, max_tokens=1)
        import os

        from evalray.core.hardware import allotted

        return f"{os.getpid()} {allotted.threads}"

    outcomes = run([name], task, tmp_path, cases=110, engine="ray").outcomes()
    [seen] = set(outcomes["output"].to_pylist())
    assert int(seen.split()[1]) == ray.cluster_resources()["CPU"]


def test_batched_and_single_greedy_generation_agree_on_a_real_model(tokenizer, batches):
    require_smol()
    model = get_model(f"hf/{SMOL}", max_tokens=10, dtype="float32")
    prompts = [
        "What is the capital of France?",
        "Hi",
        "Name a fruit that is yellow, long and grows in bunches.",
    ]
    batched = together(model.generate(prompt) for prompt in prompts)
    assert max(batches) > 1
    assert batched == [model.generate_sync(prompt) for prompt in prompts]
    assert "Paris" in batched[0].text


@pytest.mark.parametrize(
    ("prompt", "written", "text"),
    [
        ("Where?<think>\n", "Lyon, or", ""),
        ("Where?<think>\n", "Lyon?</think>Nice", "Nice"),
        ("Where?", "[THINK]Lyon?[/THINK]Nice", "Nice"),
        ("Where?", "[THINK]Lyon, or", ""),
        ("Where?", "Nice", "Nice"),
    ],
)
def test_reasoning_is_no_answer_when_its_markers_are_not_in_the_text(prompt, written, text):
    from evalray.models.local.chat import read_draft
    from evalray.models.local.draft import Draft
    from evalray.models.request import Request

    tokenizer = copy.deepcopy(smol_tokenizer())
    tokenizer.add_special_tokens({"additional_special_tokens": ["[THINK]", "[/THINK]"]})
    draft = Draft(tokenizer, tokenizer.encode(prompt), {"max_tokens": 20}, set())
    draft.tokens = tokenizer.encode(written)

    assert read_draft(tokenizer, Request((), (), None, {}), draft).text == text
