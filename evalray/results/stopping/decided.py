"""The averages over tasks that a stopped run was decided by. No other has a valid interval."""

from collections.abc import Sequence

from evalray.stats.intervals import Estimate
from evalray.store.record import RunRecord
from evalray.store.summary import SummaryEntry

NO_INTERVAL = "no interval, as it stopped early"


def decided_average(record: RunRecord, entries: Sequence[SummaryEntry]) -> Estimate | None:
    """The stored average of just these entries, which are of one model and variant."""
    stopping = record.stopping
    # A decision counts errors, which a report's mean leaves out.
    if not stopping or stopping.confidence < 0.95 or any(each.error_share for each in entries):
        return None
    terms = sorted([each.task, each.evaluator, each.reduce] for each in entries)
    for each in (stopping.decision or {}).get("figures", ()):
        if (each["model"], each["variant"]) == entries[0].key[1:3] and sorted(each["terms"]) == terms:
            return Estimate(each["mean"], None, each["ci_low"], each["ci_high"])
    return None
