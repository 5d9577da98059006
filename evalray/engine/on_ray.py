"""The Ray engine: tickets, then `map_batches` stages for tasks, judges and other evaluators."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import wait
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from evalray.core.errors import UsageError
from evalray.engine import actors
from evalray.engine.backend import OPEN_BLOCKS
from evalray.engine.cluster import Cluster, quiet_data_context
from evalray.engine.coordinator import Coordinator
from evalray.engine.job import Job
from evalray.engine.protocol import Stop
from evalray.engine.shipping import ship
from evalray.engine.threads import Threads
from evalray.engine.units import Resources, Shape

if TYPE_CHECKING:
    from ray.data import Dataset


class RayBackend:
    def __init__(self, job: Job, coordinator: Coordinator, cluster: Cluster) -> None:
        self.job = ship(job, same_machine=cluster.embedded)
        self._cluster = cluster
        # The driver's node is the one whose loss ends the run anyway.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        remote: Any = ray.remote(actors.CoordinatorActor)
        self._actor = remote.options(num_cpus=0, scheduling_strategy=here).remote(coordinator)
        self.coordinator = actors.remote_coordinator(self._actor)
        self._threads = Threads()
        self._executor: Any = None

    def room(self, resources: Resources) -> int:
        total = ray.cluster_resources()
        if not resources:
            return max(1, int(total.get("CPU", 1)))
        for name, amount in resources:
            if self._cluster.embedded and total.get(name, 0) < amount:
                raise UsageError(
                    f"Each actor asks for {amount:g} {name}, and this machine has {total.get(name, 0):g}. "
                    "Ask for less, or give the --address of a cluster that has it."
                )
        return max(1, min(math.floor(total.get(name, 0) / amount + 1e-9) for name, amount in resources))

    def run(self, shape: Shape, halted: Callable[[], bool]) -> None:
        pipeline = self._pipeline(shape)
        self.coordinator.load(shape.units, shape.actors)
        # Ray's public iterators cannot be stopped before their first block, which may never come.
        self._executor = executor = pipeline._create_executor()

        def drain() -> None:
            for _ in pipeline._build_bundle_iterator(executor):
                pass

        draining = self._threads.submit(drain)
        while not wait([draining], timeout=0.1).done:
            if halted():
                return
        self._executor = None
        try:
            draining.result()
        except RayError as error:
            self.coordinator.stop(Stop(f"Ray could not run the pipeline: {error}"))

    def close(self) -> None:
        executor, actor = self._executor, self._actor

        def end() -> None:
            if executor is not None:
                executor.shutdown(force=True)
            ray.kill(actor)

        ending = threading.Thread(target=end, name="evalray-close", daemon=True)
        ending.start()
        ending.join(1)
        self._threads.shutdown()

    def _pipeline(self, shape: Shape) -> "Dataset":
        from ray.data import ActorPoolStrategy, DataContext, TaskPoolStrategy, from_blocks

        blocks = min(OPEN_BLOCKS, len(shape.units))

        def pool(size: int) -> ActorPoolStrategy:
            return ActorPoolStrategy(
                size=size,
                max_concurrent_calls_per_actor=blocks,
                max_tasks_in_flight_per_actor=blocks,
                enable_true_multi_threading=True,
            )

        context = quiet_data_context()
        context.execution_options.preserve_order = False
        # Spare tickets let each actor hold a full hand, so none waits while another sits on the last ones.
        tickets = len(shape.units) + (shape.actors - 1) * blocks
        with DataContext.current(context):
            pipeline: Dataset = from_blocks([pa.table({"ticket": [0]})] * tickets)
        whole_blocks: dict[str, Any] = {"batch_size": None, "batch_format": "pyarrow"}
        arguments = (self.job, self._actor)
        pipeline = pipeline.map_batches(
            actors.RunTasks,
            fn_constructor_args=arguments,
            compute=pool(shape.actors),
            **whole_blocks,
            **_reserving(shape.resources),
        )
        # Judges come first, because Ray would fuse a function into the actors that follow it.
        if self.job.has_scorers(waiting=True):
            judges = pool(shape.judges)
            pipeline = pipeline.map_batches(
                actors.RunJudges, fn_constructor_args=arguments, compute=judges, num_cpus=0, **whole_blocks
            )
        if self.job.has_scorers(waiting=False):
            scorers = TaskPoolStrategy(size=shape.scorers)
            evaluate: Any = actors.run_evaluators
            pipeline = pipeline.map_batches(
                evaluate, fn_args=arguments, compute=scorers, num_cpus=0, **whole_blocks
            )
        return pipeline


def _reserving(resources: Resources) -> dict[str, Any]:
    """No stage reserves a CPU unless asked, so that none can leave another with no room to run."""
    custom = dict(resources)
    return {
        "num_cpus": custom.pop("CPU", 0),
        "num_gpus": custom.pop("GPU", None),
        "memory": custom.pop("memory", None),
        "resources": custom or None,
    }
