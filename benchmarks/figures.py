"""What a workload reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def missed(self) -> bool:
        above = self.at_most is not None and self.value > self.at_most
        return above or (self.at_least is not None and self.value < self.at_least)

    def __str__(self) -> str:
        value = f"{self.value:,}" if isinstance(self.value, int) else f"{self.value:,.3f}"
        verdict = "MISSED" if self.missed else "met"
        bounds = {"at most": self.at_most, "at least": self.at_least}
        goals = [f"  {side} {bound:,}: {verdict}" for side, bound in bounds.items() if bound is not None]
        return f"{self.label:<58}{value:>11}{''.join(goals)}"
