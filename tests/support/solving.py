"""Runs a Task on one case."""

import json
from types import SimpleNamespace

from evalray import Task, evaluate


def solve(out, case="Why?", *, trace=None, **fields):
    """The stored outcome, with its JSON columns read, and its `run`."""
    rows = [case if isinstance(case, dict) else {"input": case}]
    run = evaluate(Task(dataset=rows, **fields), models="openai/m", engine="inline", trace=trace, out=out)
    (row,) = run.outcomes().to_pylist()
    for column in ("trajectory", "environment_state", "output_metadata"):
        row[column] = row[column] and json.loads(row[column])
    return SimpleNamespace(**row, run=run)


def said(request):
    return [(message["role"], message["content"]) for message in request["messages"]]


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]
