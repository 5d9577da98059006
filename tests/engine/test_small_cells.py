"""Small cells share tickets and blocks, and each still has its own rows, scores and pace."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from evalray import evaluate, get_model
from evalray.engine.stages import score
from tests.support.runs import calls, note_call, numbered, stored_keys

MODELS = [f"openai/{number}" for number in range(100)]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")


def model_number():
    return int(get_model().name.rpartition("/")[2])


async def right_up_to_its_number(case):
    return case.input if int(case.name) < model_number() % 4 else "wrong"


def passes(run, evaluator):
    rows = run.summary().to_pylist()
    return {row["model"]: row["passed"] for row in rows if row["evaluator"] == evaluator}


def test_cells_that_share_blocks_get_their_own_scores_in_few_commits(monkeypatch):
    commits, commit = [], score.commit_part
    monkeypatch.setattr(score, "commit_part", lambda *given: commits.append(commit(*given)))

    run = evaluate(right_up_to_its_number, numbered(3), "exact", models=MODELS, out="run", engine="inline")

    assert passes(run, "exact") == {model: number % 4 for number, model in enumerate(MODELS)}
    assert list(stored_keys("run", "scores").values()) == [1] * 300
    assert len(commits) < len(MODELS) / 2


def test_a_stalled_cell_holds_back_no_score_of_the_cells_on_its_ticket():
    async def first_waits_for_the_rest(case):
        async with asyncio.timeout(20):
            while model_number() == 0 and calls().total() < 39:
                await asyncio.sleep(0.05)
        return case.input

    def counted(output):
        note_call(output)
        return True

    run = evaluate(first_waits_for_the_rest, numbered(1), counted, models=MODELS[:40], engine="inline")

    assert passes(run, "counted") == dict.fromkeys(MODELS[:40], 1)


async def dies_once(case):
    if (model_number(), case.name) == (20, "1") and not Path("died").exists():
        while calls().total() < 119:
            await asyncio.sleep(0.05)
        await asyncio.sleep(2.5)  # The others are committed by then.
        Path("died").touch()
        os._exit(1)
    note_call(json.dumps([model_number(), case.name]))
    return await right_up_to_its_number(case)


@pytest.mark.slow
def test_a_death_repeats_no_committed_case_of_the_cells_on_its_ticket(ray_cluster):
    run = evaluate(dies_once, numbered(3), "exact", models=MODELS[:40], actors=1, out="run")

    assert Path("died").exists() and list(calls().values()) == [1] * 120
    assert passes(run, "exact") == {model: number % 4 for number, model in enumerate(MODELS[:40])}
