"""The `gates` of a job file or a manifest."""

from typing import Annotated

from pydantic import Field

from evalray.jobs.schema.section import Section
from evalray.jobs.schema.values import Name

_Amount = Annotated[float, Field(ge=0)]


class GateSettings(Section):
    """Flags may complete these, so a margin can stand here without the run to compare with."""

    thresholds: dict[str, float] = {}
    """The worst mean that passes, by evaluator: a floor, or a ceiling where lower is better."""
    max_errors: Annotated[float, Field(ge=0, le=1)] | None = None
    """The largest share of a cell's rows that may end in an error."""
    max_cost: _Amount | None = None
    """The most that the run may cost in all."""
    against: Name | None = None
    """The folder of a finished run to hold this one against, from the root."""
    margin: _Amount | dict[str, _Amount] | None = None
    """The largest drop from it that passes: for every evaluator, or for those named."""
    no_new_failures: bool = False
    """No case that passed in that run may fail now. Flaky cases are allowed for where there are epochs."""
