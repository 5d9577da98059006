"""What the driver needs of an engine."""

from collections.abc import Callable
from typing import Protocol

from evalray.core.progress import LaunchProgress
from evalray.engine.coordinator.coordinator import Coordinator
from evalray.engine.spec import Resources, WorkerSpec
from evalray.engine.units import PipelineSpec


class Backend(Protocol):
    spec: WorkerSpec
    coordinator: Coordinator

    def room(self, resources: Resources) -> int:
        """The most actors of this shape that could ever be kept busy. Raises UsageError if none."""

    def machines(self) -> int:
        """How many nodes can take work now."""

    def has_gpus(self) -> bool:
        """Whether an actor could reserve one now."""

    def run(self, shape: PipelineSpec, halted: Callable[[], bool]) -> bool:
        """Returns when the pipeline has ended, or soon after `halted` turns true: whether it lost a node."""

    def publish(self, progress: LaunchProgress) -> None:
        """Passes the launch's counts on to the engine's own metrics, if it has any."""

    def close(self) -> None:
        """Ends whatever is still running."""
