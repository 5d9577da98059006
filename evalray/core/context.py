"""What the task of `evaluation.run` is told about one record."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class System(BaseModel):
    """One configuration under test. Its name is the variant in results."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    name: str = Field(min_length=1, max_length=100)
    params: dict[str, str | int | float | bool] = Field(default_factory=dict)


class TaskContext(BaseModel):
    """A record of the dataset, the system to try on it, and the run's metadata."""

    input_record: dict[str, Any]
    system: System | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
