"""lm-evaluation-harness on one task.  $PEERS_PYTHON -m benchmarks.harness_peer ORDER RESULT

ORDER is a JSON file that `benchmarks.matchup` writes.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any


def main(order: dict[str, Any]) -> dict[str, Any]:
    from lm_eval import evaluate
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.models.huggingface import HFLM

    model = HFLM(order["model"], device="cpu", dtype="float32")
    name = order["task"]["task"]
    task = ConfigurableTask(config=order["task"])

    def timed(batch_size: int, limit: int | None) -> tuple[float, Any]:
        model.batch_size_per_gpu = batch_size
        started = time.perf_counter()
        results = evaluate(model, {name: task}, limit=limit, bootstrap_iters=0)
        return time.perf_counter() - started, results

    sizes, sample = order["batch_sizes"], order["sample"]
    started = time.perf_counter()
    # A first pass is slower, which must not count against a batch size.
    timed(1, 1)
    trials = {size: timed(size, sample) for size in sizes}
    best = min(trials, key=lambda size: trials[size][0])
    seconds, results = timed(best, None) if sample else trials[best]
    return {
        "batch_size": best,
        "seconds": seconds,
        "search_seconds": time.perf_counter() - started - seconds,
        "metrics": results["results"][name],
        "answers": {each["doc"]["id"]: each["filtered_resps"] for each in results["samples"][name]},
    }


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(main(json.loads(Path(sys.argv[1]).read_text()))))
