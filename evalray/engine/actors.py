"""The stages and the coordinator as Ray runs them."""

import resource
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import ray

from evalray.engine.coordinator import Coordinator

if TYPE_CHECKING:
    import pyarrow as pa

    from evalray.engine.job import Job

_entered: dict[str, "Job"] = {}


class CoordinatorActor:
    """Its process imports neither Arrow nor Ray Data, which is why this module's other imports are late."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator

    def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        return getattr(self._coordinator, method)(*arguments)


class _Remote:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: ray.get(self._actor.call.remote(method, arguments))


def remote_coordinator(actor: Any) -> Coordinator:
    return cast(Coordinator, _Remote(actor))


def _enter(job: "Job") -> "Job":
    """The process's own copy of the job, in which users' code stays unpacked from block to block."""
    if job.id not in _entered:
        _entered.clear()
        _entered[job.id] = job
        assert job.surroundings is not None
        job.surroundings.enter()
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # One socket for each call in flight.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return _entered[job.id]


def _seat() -> str:
    return str(ray.get_runtime_context().get_actor_id())


class RunTasks:
    def __init__(self, job: "Job", coordinator: Any) -> None:
        from evalray.engine.task_stage import TaskStage

        node = ray.util.get_node_ip_address()
        self._stage = TaskStage(_enter(job), remote_coordinator(coordinator), _seat(), node)

    def __call__(self, ticket: "pa.Table") -> Iterator["pa.Table"]:
        if len(block := self._stage(ticket)):
            yield block


class RunJudges:
    def __init__(self, job: "Job", coordinator: Any) -> None:
        from evalray.engine.judge_stage import JudgeStage

        self._stage = JudgeStage(_enter(job), remote_coordinator(coordinator), _seat())

    def __call__(self, block: "pa.Table") -> Iterator["pa.Table"]:
        if len(block := self._stage(block)):
            yield block


def run_evaluators(block: "pa.Table", job: "Job", coordinator: Any) -> Iterator["pa.Table"]:
    from evalray.engine.score_stage import score_block

    score_block(block, _enter(job), remote_coordinator(coordinator))
    yield from ()
