"""Runs one peer:  python -m benchmarks.peer floor|inspect|pydantic|strands CASES CAP [URL]

The task returns its input or, given the referee's URL, asks it to. Each peer scores by exact match and
saves its results in its usual way. The floor is a bare aiohttp loop that stores nothing.

This runs in the peers' environment, and a peer's time has only its own imports.
"""

import asyncio
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path


def prompts(count: int) -> Iterator[str]:
    """The referee's delay depends on the prompt, so every client sends these, in this order."""
    return (f"case {number} " + "lorem ipsum " * 20 for number in range(count))


@asynccontextmanager
async def answering(url: str) -> AsyncIterator[Callable[[str], Awaitable[str]]]:
    """The task. It calls through aiohttp, which costs a peer far less CPU than the openai package."""

    async def echo(text: str) -> str:
        return text

    async def ask(text: str) -> str:
        body = {"model": "echo", "messages": [{"role": "user", "content": text}]}
        async with http.post(f"{url}/chat/completions", json=body) as reply:
            return (await reply.json())["choices"][0]["message"]["content"]

    if not url:
        yield echo
        return
    import aiohttp

    from benchmarks.referee import raise_file_limit

    raise_file_limit()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        yield ask


async def floor(size: int, cap: int, url: str, out: Path) -> float:
    todo = prompts(size)

    async def lane() -> int:
        return sum([await answer(text) == text for text in todo])

    async with answering(url) as answer:
        return sum(await asyncio.gather(*(lane() for _ in range(cap)))) / size


async def pydantic(size: int, cap: int, url: str, out: Path) -> float:
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected
    from pydantic_evals.reporting import EvaluationReportAdapter

    cases = [Case(name=str(n), inputs=text, expected_output=text) for n, text in enumerate(prompts(size))]
    dataset = Dataset(name="echo", cases=cases, evaluators=[EqualsExpected()])
    async with answering(url) as answer:
        report = await dataset.evaluate(answer, max_concurrency=cap, progress=False)
    (out / "report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
    return report.averages().assertions * len(report.cases) / size


async def strands(size: int, cap: int, url: str, out: Path) -> float:
    from strands_evals import Case, Experiment
    from strands_evals.evaluators import Equals

    async def task(case: Case) -> str:
        return await answer(case.input)

    cases = [Case(name=str(n), input=text, expected_output=text) for n, text in enumerate(prompts(size))]
    experiment = Experiment(cases=cases, evaluators=[Equals()])
    async with answering(url) as answer:
        report = await experiment.run_evaluations_async(task, max_workers=cap)
    report.to_file(str(out / "report.json"))
    return report.overall_score


async def inspect(size: int, cap: int, url: str, out: Path) -> float:
    from inspect_ai import Task, eval_async
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput
    from inspect_ai.scorer import match
    from inspect_ai.solver import Generate, Solver, TaskState, solver
    from inspect_ai.util._display import init_display_type

    init_display_type("none")  # as eval(display="none") does; eval_async has no such argument

    @solver
    def answered() -> Solver:
        async def solve(state: TaskState, generate: Generate) -> TaskState:
            state.output = ModelOutput.from_content("echo", await answer(state.input_text))
            return state

        return solve

    samples = [Sample(input=text, target=text) for text in prompts(size)]
    task = Task(dataset=samples, solver=answered(), scorer=match("exact"))
    async with answering(url) as answer:
        [log] = await eval_async(task, model=None, log_dir=str(out), max_samples=cap, log_realtime=False)
    return log.results.scores[0].metrics["accuracy"].value


def main(name: str, size: str, cap: str, url: str = "") -> None:
    peer = {peer.__name__: peer for peer in (floor, inspect, pydantic, strands)}[name]
    with tempfile.TemporaryDirectory() as out:
        right = asyncio.run(peer(int(size), int(cap), url, Path(out)))
    if right != 1:
        sys.exit(f"{name} got {right:.2%} of the answers right.")


if __name__ == "__main__":
    main(*sys.argv[1:])
