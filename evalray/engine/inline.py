"""The inline engine: the same stages in the calling process, for debuggers and quick loops."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import pyarrow as pa

from evalray.core.progress import LaunchProgress
from evalray.engine.coordinator.coordinator import Coordinator
from evalray.engine.coordinator.protocol import OPEN_TICKETS
from evalray.engine.home import Home
from evalray.engine.spec import Resources, WorkerSpec
from evalray.engine.stages.judge import JudgeStage
from evalray.engine.stages.score import score_unit
from evalray.engine.stages.task import TaskStage
from evalray.engine.stalls.watchdog import watchdog
from evalray.engine.units import PipelineSpec
from evalray.engine.worker.client import shared_between_threads
from evalray.engine.worker.threads import Threads
from evalray.engine.worker.worker import Worker


class InlineBackend:
    def __init__(
        self, spec: WorkerSpec, coordinator: Coordinator, note: Callable[[str], None], *, is_fallback: bool
    ) -> None:
        self.spec = spec
        self._home = Home(spec, note, is_fallback=is_fallback)
        self.coordinator = shared_between_threads(coordinator)
        self._threads = Threads()
        self._workers: list[Worker] = []

    def room(self, resources: Resources) -> int:
        return 1

    def machines(self) -> int:
        return 1

    def has_gpus(self) -> bool:
        return False

    def run(self, shape: PipelineSpec, halted: Callable[[], bool]) -> bool:
        with watchdog().passing_on_interrupts():
            self._run(shape, halted)
        return False

    def _run(self, shape: PipelineSpec, halted: Callable[[], bool]) -> None:
        self.coordinator.load(shape.units, 1)
        tasks, judges = self._stages(shape)
        finished: SimpleQueue[Future[Any]] = SimpleQueue()
        blocks: set[Future[pa.Table]] = set()

        def serve_ticket() -> None:
            for block in tasks():
                blocks.add(judged := self._threads.submit(judges, block))
                judged.add_done_callback(finished.put)

        tickets = left = shape.tickets
        while (left or blocks) and not halted():
            while tickets and left - tickets < OPEN_TICKETS:
                self._threads.submit(serve_ticket).add_done_callback(finished.put)
                tickets -= 1
            try:
                future = self._home.wait(finished, 0.1)
            except Empty:
                continue
            if (unit := future.result()) is None:
                left -= 1
            else:
                blocks.discard(future)
                self._home.score(partial(score_unit, unit, self.spec, self.coordinator))
        if not left and not blocks:
            self._close_workers()

    def publish(self, progress: LaunchProgress) -> None:
        """One process has no metrics."""

    def close(self) -> None:
        self._close_workers()
        self._home.close()
        self._threads.shutdown()

    def _stages(self, shape: PipelineSpec) -> tuple[TaskStage, Callable[[pa.Table], pa.Table]]:
        reuses_loop = self._home.has_async_clients()
        tasks = TaskStage(self.spec, self.coordinator, "task", host=self._home.host, reuses_loop=reuses_loop)
        self._workers.append(tasks.worker)
        if not self.spec.has_scorers(waiting=True, resources=shape.judge_resources):
            return tasks, lambda block: block
        judges = JudgeStage(self.spec, self.coordinator, "judge", self._home.host, reuses_loop)
        self._workers.append(judges.worker)
        return tasks, judges

    def _close_workers(self) -> None:
        keeps_loop = bool(self._workers) and self._home.has_async_clients()
        while self._workers:
            self._workers.pop().close(keeps_loop)
