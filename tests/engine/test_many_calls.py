"""Limits and budgets, for tasks that call a model more than once."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalray import RunUnfinished, evaluate, get_model
from tests.support.runs import numbered, only_entry


async def three_steps(case):
    for _ in range(3):
        reply = await get_model().generate(case.input)
        await asyncio.sleep(0.01)
    return reply.text


def test_waiting_for_a_rate_limit_is_no_timeout(serve):
    serve()
    model = "openai/a(requests_per_minute=3600)"

    run = evaluate(
        three_steps, numbered(80), "exact", models=model, concurrency=80, timeout=1.5, engine="inline"
    )

    assert only_entry(run)["passed"] == 80


@pytest.mark.timeout(60)
def test_a_spent_budget_ends_cases_that_are_between_calls(serve):
    server = serve()
    options = {"concurrency": 100, "token_budget": 600, "engine": "inline"}

    with pytest.raises(RunUnfinished, match="budget is spent"):
        evaluate(three_steps, numbered(200), models="openai/a(max_tokens=2)", **options)

    assert len(server.requests) <= 150


def test_a_thread_that_lost_its_case_cannot_slip_past_a_budget(serve):
    server = serve()

    def task(case):
        with ThreadPoolExecutor() as pool:
            return pool.submit(get_model().generate_sync, case.input).result()

    (result,) = evaluate(task, numbered(1), models="openai/a", token_budget=50, engine="inline").results()

    assert "copy_context" in result.error and not server.requests


def test_the_strictest_limit_holds_for_a_model_that_is_named_twice(referee):
    server = referee(latency=0.02)

    async def task(case):
        await get_model("openai/a").generate("first")
        await get_model("openai/a", max_concurrency=2).generate("second")
        server.reset()
        await asyncio.gather(*(get_model("openai/a").generate(str(n)) for n in range(20)))

    evaluate(task, numbered(1), engine="inline")

    assert (server.stats()["peak_in_flight"], server.stats()["answered"]) == (2, 20)
