"""What a cell costs, apart from its cases."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.peer import prompts
from benchmarks.runs import echoed, run, write_cases

_CASES = 10
_MODELS = 35


def small_cells(folder: Path, size: int = 19_950) -> Iterator[Figure]:
    """No-op cases in cells of 10, as 57 subjects on 35 checkpoints would make, against one cell."""
    models = min(_MODELS, max(1, size // _CASES))
    subjects = max(1, size // (_CASES * models))
    size = subjects * models * _CASES
    one = echoed(size).seconds
    yield Figure(f"one cell of {size:,} (s)", one)
    many = run(folder / "run", size, write_job(folder, subjects, models), OPENAI_API_KEY="unused").seconds
    yield Figure(f"{subjects * models:,} cells of {_CASES} (s)", many)
    yield Figure(f"{subjects * models:,} cells / one", many / one, at_most=3)


def write_job(folder: Path, subjects: int, models: int) -> Path:
    """Each subject has a dataset of its own. No model is called."""
    texts, tasks, job = list(prompts(subjects * _CASES)), {}, folder / "job.yaml"
    for number in range(subjects):
        dataset = write_cases(folder / f"{number}.jsonl", texts[number::subjects])
        tasks[f"subject_{number}"] = {
            "func": "benchmarks.tasks:echo",
            "dataset": str(dataset),
            "evaluators": ["exact"],
        }
    names = [f"openai/step-{number}" for number in range(models)]
    job.write_text(json.dumps({"models": names, "tasks": {"inline": tasks}}), encoding="utf-8")
    return job
