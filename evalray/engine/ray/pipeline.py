"""The Ray engine: tickets, then `map_batches` stages for tasks, judges and other evaluators."""

import math
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import closing, suppress
from typing import Any

import pyarrow as pa
import ray
from ray.data import DataContext, Dataset, TaskPoolStrategy, from_blocks
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from evalray.core.errors import UsageError
from evalray.core.progress import LaunchProgress
from evalray.engine.coordinator.coordinator import Coordinator
from evalray.engine.coordinator.protocol import OPEN_TICKETS, UNLIMITED, Stop
from evalray.engine.ray import actors
from evalray.engine.ray.cluster import Cluster, quiet_data_context
from evalray.engine.ray.internals.execution import Execution, actor_pool
from evalray.engine.ray.metrics import Metrics
from evalray.engine.ray.nodes import Nodes, places_on, spelt
from evalray.engine.ray.placement import ChangingPlacement, Placement, Stage
from evalray.engine.ray.shipping import Packed, ship
from evalray.engine.spec import Resources
from evalray.engine.units import PipelineSpec
from evalray.engine.worker.threads import Threads


class RayBackend:
    def __init__(
        self, packed: Packed, coordinator: Coordinator, cluster: Cluster, note: Callable[[str], None]
    ) -> None:
        self.spec = spec = packed.spec
        self._pickled = ship(packed, same_machine=cluster.embedded)
        self._cluster = cluster
        self._note = note
        self._metrics = None if cluster.embedded else Metrics(spec.folder.describe(""))
        self._lacking: set[Resources] = set()
        # The driver's node is the one whose loss ends the run anyway.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        remote: Any = ray.remote(actors.CoordinatorActor)
        self._actor = remote.options(num_cpus=0, scheduling_strategy=here).remote(coordinator)
        self.coordinator = actors.remote_coordinator(self._actor)
        self._threads = Threads()
        self._execution: Execution | None = None

    def room(self, resources: Resources) -> int:
        if self._cluster.embedded:
            return _room_here(resources)
        if resources and resources not in self._lacking and not Nodes.now().places(resources):
            self._lacking.add(resources)
            self._note(f"The run needs a node with {spelt(resources)}, and the cluster has none yet.")
        return UNLIMITED

    def machines(self) -> int:
        return max(1, len(Nodes.now().places(())))

    def has_gpus(self) -> bool:
        return bool(ray.cluster_resources().get("GPU"))

    def run(self, shape: PipelineSpec, halted: Callable[[], bool]) -> bool:
        placement = (
            Placement(shape)
            if self._cluster.embedded
            else ChangingPlacement(shape, self._pickled, self.coordinator, self._note)
        )
        with closing(placement):
            if placement.prepare(halted):
                self._execute(shape, placement, halted)
        return placement.lost_node

    def publish(self, progress: LaunchProgress) -> None:
        if self._metrics:
            self._metrics.publish(progress)

    def _execute(self, shape: PipelineSpec, placement: Placement, halted: Callable[[], bool]) -> None:
        with warnings.catch_warnings(action="ignore"):  # of arguments that a later Ray drops
            self._execution = execution = Execution(self._pipeline(shape, placement))
        draining = self._threads.submit(execution.drain)
        while not wait([draining], timeout=0.1).done:
            if halted():
                return
            if not placement.follow(execution):
                execution.stop()
                self._execution = None
                return
        self._execution = None
        try:
            draining.result()
        except RayError as error:
            placement.notice_losses()
            if not placement.lost_node:
                self.coordinator.stop(Stop(f"Ray could not run the pipeline: {error}"))

    def close(self) -> None:
        if self._metrics:
            self._metrics.close()

        def end() -> None:
            with suppress(RayError):  # The cluster may have died.
                if self._execution:
                    self._execution.stop()
                ray.kill(self._actor)

        ending = threading.Thread(target=end, name="evalray-close", daemon=True)
        ending.start()
        ending.join(1)
        self._threads.shutdown()

    def _pipeline(self, shape: PipelineSpec, placement: Placement) -> Dataset:
        hand = min(OPEN_TICKETS, shape.tickets)
        context = quiet_data_context()
        context.execution_options.preserve_order = False
        context.target_max_block_size = 1  # or Ray would gather a ticket's blocks, each one row, into one
        # Spare tickets let each actor hold a full hand, so none waits while another sits on the last ones.
        tickets = shape.tickets + (shape.actors - 1) * hand
        with DataContext.current(context):
            pipeline: Dataset = from_blocks([pa.table({"ticket": [0]})] * tickets)
        whole_blocks: dict[str, Any] = {"batch_size": None, "batch_format": "pyarrow"}
        arguments = (self._pickled, self._actor)
        # The actors wait for this, not the driver, so that their processes start beside the coordinator's.
        loaded = [self._actor.call.remote("load", (shape.units, placement.size("actors")))]
        # Judges come before other evaluators, because Ray would fuse a function into the actors after it.
        pools: list[tuple[Stage, Any, Resources]] = [("actors", actors.RunTasks, shape.resources)]
        if self.spec.has_scorers(waiting=True, resources=shape.judge_resources):
            pools.append(("judges", actors.RunJudges, shape.judge_resources))
        for stage, code, asked in pools:
            share = actors.Share(asked, math.ceil(placement.size(stage) / self.machines()))
            blocks = hand if stage == "actors" else OPEN_TICKETS  # One unit may give the judges many blocks.
            options = whole_blocks | actor_pool(placement.size(stage), blocks) | placement.options(stage)
            pipeline = pipeline.map_batches(code, fn_constructor_args=(*arguments, loaded, share), **options)
        if self.spec.has_scorers(waiting=False, resources=shape.judge_resources):
            scorers = TaskPoolStrategy(size=placement.size("scorers"))
            if self._cluster.embedded:  # Ray would start their processes only for the first finished block.
                for _ in range(placement.size("scorers")):
                    ray.remote(num_cpus=0)(actors.warm_up).remote()
            evaluate: Any = actors.run_evaluators
            pipeline = pipeline.map_batches(
                evaluate, fn_args=arguments, compute=scorers, **whole_blocks, **placement.options("scorers")
            )
        return pipeline


def _room_here(resources: Resources) -> int:
    total = ray.cluster_resources()
    for name, amount in resources:
        if total.get(name, 0) < amount:
            raise UsageError(
                f"Each actor asks for {amount:g} {name}, and this machine has {total.get(name, 0):g}. "
                "Ask for less, or give the --address of a cluster that has it."
            )
    return max(1, places_on(total, resources))
