"""What the driver needs of an engine."""

from collections.abc import Callable
from typing import Protocol

from evalray.engine.coordinator import Coordinator
from evalray.engine.job import Job
from evalray.engine.units import Resources, Shape

OPEN_BLOCKS = 128
"""The most blocks that one actor has open. Each stays open until its slowest row ends."""


class Backend(Protocol):
    job: Job
    coordinator: Coordinator

    def room(self, resources: Resources) -> int:
        """How many actors of this shape the cluster can keep busy. Raises UsageError if it never can."""

    def run(self, shape: Shape, halted: Callable[[], bool]) -> None:
        """Returns when the pipeline has ended, or soon after `halted` turns true."""

    def close(self) -> None:
        """Ends whatever is still running."""
