"""The part of its machine that this process may compute on."""

from dataclasses import dataclass


@dataclass
class Hardware:
    """None stands for all that the machine has."""

    threads: int | None = None
    gpus: int | None = None


allotted = Hardware()
"""The Ray engine fills it in as an actor starts."""
