"""lm-evaluation-harness on a task of its catalogue.  $PEERS_PYTHON -m benchmarks.stock_peer ORDER RESULT

It takes the steps of the `lm_eval` command, with a search for the best batch size in between.
ORDER is a JSON file that `benchmarks.stock_tasks` writes.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any


def main(order: dict[str, Any]) -> dict[str, Any]:
    from lm_eval import evaluate, simple_evaluate
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    seconds: list[float] = []

    def timed(method: Any) -> Any:
        def answer(*arguments: Any) -> Any:
            started = time.perf_counter()
            answers = method(*arguments)
            seconds.append(time.perf_counter() - started)
            return answers

        return answer

    manager, model = TaskManager(), HFLM(order["model"], device="cpu", dtype="float32")
    model.loglikelihood, model.generate_until = timed(model.loglikelihood), timed(model.generate_until)

    started, trials = time.perf_counter(), {}
    tasks = manager.load([order["task"]])["tasks"]  # This also fills the cache of datasets.
    model._model_call(model.tok_batch_encode(["A first pass is slower."])[0])
    for size in order["batch_sizes"] if order["sample"] else ():
        name, limit = order["sample"]
        model.batch_size_per_gpu = size
        evaluate(model, {name: tasks[name]}, limit=limit, bootstrap_iters=0)
        trials[size] = seconds.pop()
    model.batch_size_per_gpu = min(order["batch_sizes"], key=lambda size: trials.get(size, 0))
    search_seconds = time.perf_counter() - started

    found = simple_evaluate(
        model, tasks=[order["task"]], task_manager=manager, limit=order["limit"], bootstrap_iters=0
    )
    return {
        "batch_size": model.batch_size_per_gpu,
        "trials": trials,
        "search_seconds": search_seconds,
        "model_seconds": sum(seconds),
        "figures": [
            (task, name.removesuffix(",none"), float(value))
            for task, entry in found["results"].items()
            for name, value in entry.items()
            if "," in name and "_stderr," not in name
        ],
        "responses": {
            task: {each["doc_id"]: each["resps"] for each in samples}
            for task, samples in found["samples"].items()
        },
    }


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(main(json.loads(Path(sys.argv[1]).read_text()))))
