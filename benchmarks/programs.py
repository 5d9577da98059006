"""Programs that the workloads time:  python -m benchmarks.programs NAME CASES OUT"""

import sys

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
    from evalray.engine.cluster import connect, quiet_data_context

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


if __name__ == "__main__":
    name, size, out = sys.argv[1:]
    {program.__name__: program for program in (experiment, evaluation_run, bare_ray)}[name](int(size), out)
