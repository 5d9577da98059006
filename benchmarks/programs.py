"""Programs that the workloads time:  python -m benchmarks.programs NAME CASES OUT"""

import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.peer import prompts


def experiment(size: int, out: str) -> None:
    from benchmarks.tasks import echo
    from evalray import Case, Experiment

    cases = [Case(name=str(n), input=text, expected_output=text) for n, text in enumerate(prompts(size))]
    print(Experiment(cases, ["exact"]).run_evaluations(echo, out=out).overall_score)


def evaluation_run(size: int, out: str) -> None:
    from evalray import evaluation

    # The command line's cap, in place of the decorator's 5.
    @evaluation.task(max_concurrency=32)
    async def echo(record: dict[str, str]) -> str:
        return record["input"]

    records = [{"input": text, "target": text} for text in prompts(size)]
    result = evaluation.run_sync(dataset=records, task=echo, evaluators=["exact"], target="target", out=out)
    print(result.statistics["exact"].avg)


def bare_ray(size: int, out: str) -> None:
    """One Ray Data actor that stores nothing.

    Its cluster is evalray's, because a plain `ray.init()` starts more processes and probes cloud addresses.
    """
    from evalray.engine.ray.cluster import connect, quiet_data_context

    connect("local")
    import ray.data

    class Echo:
        def __call__(self, batch: object) -> object:
            return batch

    rows = [{"input": text} for text in prompts(size)]
    with ray.data.DataContext.current(quiet_data_context()):
        source = ray.data.from_items(rows)
    pipeline = source.map_batches(Echo, compute=ray.data.ActorPoolStrategy(size=1))
    if pipeline.take_all() != rows:
        sys.exit("The pipeline did not return its rows.")


def bare_processes(size: int, out: str) -> None:
    """Prints the seconds that one process takes over the CPU-bound task's work, and then two."""
    from benchmarks.tasks import compute

    for count in (1, 2):
        with multiprocessing.Pool(count) as pool:
            pool.starmap(compute, [()] * count)
            started = time.perf_counter()
            pool.starmap(compute, [()] * size, chunksize=max(1, size // 64))
            print(time.perf_counter() - started)


def check_dataset(size: int, out: str) -> None:
    """Prints the seconds of a pass over OUT/cases.jsonl: by the driver, and by Ray on one core and on two."""
    import psutil

    from evalray.core.source import Source
    from evalray.datasets.snapshot import take_snapshot
    from evalray.engine.ray.reading import read_on_ray

    cores, on_ray, ids = sorted(os.sched_getaffinity(0)), partial(read_on_ray, "local"), set()
    if len(cores) < 2:
        sys.exit("This workload needs two cores.")

    def seconds(readers: Any, count: int) -> float:
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            with suppress(psutil.Error, ProcessLookupError):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, cores[:count])
        with tempfile.TemporaryDirectory(dir=out) as folder:
            started = time.perf_counter()
            ids.add(take_snapshot(Source(f"{out}/cases.jsonl"), Path(folder), readers).id)
            return time.perf_counter() - started

    seconds(on_ray, 2)  # A run starts Ray and its workers anyway.
    one, two = seconds(on_ray, 1), seconds(on_ray, 2)
    print(seconds(None, 2), one, two)
    if len(ids) > 1:
        sys.exit("The passes gave different snapshots.")


if __name__ == "__main__":
    name, size, out = sys.argv[1:]
    programs = (experiment, evaluation_run, bare_ray, bare_processes, check_dataset)
    {program.__name__: program for program in programs}[name](int(size), out)
