"""gates.json: the last check of a run's gates, kept so that its pages can show it."""

from contextlib import suppress
from datetime import datetime
from typing import Self

from pydantic import BaseModel, ValidationError

from evalray.core.errors import StoreError
from evalray.core.values import storable, to_json
from evalray.results.gate_types import GateReport, GateResult
from evalray.store.record import RunRecord
from evalray.store.tables import Tables

CHECK_FILE = "gates.json"


class LastCheck(BaseModel):
    launch: int
    """The run's at the time. After a later launch, the results may no longer hold."""
    checked_at: datetime
    against: str | None = None
    results: list[GateResult]

    @classmethod
    def of(cls, gates: GateReport, record: RunRecord) -> Self:
        return cls(
            launch=record.launch,
            checked_at=gates.reuse.checked_at,
            against=gates.against,
            results=gates.results,
        )


def store_last_check(tables: Tables, gates: GateReport) -> None:
    """A run that may only be read can still be checked."""
    fields = LastCheck.of(gates, tables.record).model_dump(mode="json")
    with suppress(StoreError):
        tables.folder.write_bytes(CHECK_FILE, storable(to_json(fields)).encode())


def read_last_check(tables: Tables) -> LastCheck | None:
    with suppress(StoreError, ValidationError):
        return LastCheck.model_validate_json(tables.folder.read_bytes(CHECK_FILE))
    return None
