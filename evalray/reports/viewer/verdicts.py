"""Adds up each case's scores. Cases are numbered without gaps, so arrays do it faster than a hash table."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa


def verdicts(cases: int, rows: Iterable[pa.RecordBatch]) -> pa.Table:
    """A row for each case that `rows`, which are those of `case_sql.RESULTS`, show to be in scope."""
    counted = ("in_scope", "passed", "failed", "erred", "valued")
    sums = {name: np.zeros(cases, np.int32) for name in counted} | {"merit": np.zeros(cases)}
    # Infinite scores can cancel, and a case can have no verdict or no value.
    with np.errstate(invalid="ignore"):
        for batch in rows:
            numbers = batch["n"].to_numpy()
            for name, total in sums.items():
                np.add.at(total, numbers, batch[name].to_numpy())
        in_scope, passes, failures, errors, valued, merit = sums.values()
        judged = passes + failures + errors
        columns = {
            "n": np.arange(cases, dtype=np.int32),
            "fail": failures > 0,
            "error": errors > 0,
            "pass": (passes > 0) & (passes == judged),
            "share": np.where(judged > 0, passes / judged, 1),
            "merit": np.where(valued > 0, merit / valued, np.inf),
        }
    return pa.table(columns).filter(in_scope > 0)
