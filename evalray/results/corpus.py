"""Corpus figures under a `View`, and the difference between two of them."""

import numpy as np

from evalray.results.view import View, field_sql
from evalray.stats.corpus import FEWEST_FOR_PERCENTILES, from_resamples
from evalray.stats.paired import HALF_WIDTHS_TO_DETECT, Inference, sign_test, spread_test
from evalray.store.corpus import SUMS, Corpus, read_corpus
from evalray.store.database import Connection
from evalray.store.summary import SummaryEntry


def entry_corpus(db: Connection, entry: SummaryEntry, view: View) -> Corpus | None:
    """Its parts are the groups of `view.by`."""
    return read_corpus(db, str(entry.corpus), _rows(view), entry.key, view.seed)


def _rows(view: View) -> str:
    return f"""
    SELECT grouped AS part, coalesce('=' || shared, '#' || case_id) AS cluster, {SUMS} AS sums
    FROM scores LEFT JOIN (
        SELECT outcome_id, {field_sql(view.cluster_by)} AS shared, {field_sql(view.by)} AS grouped
        FROM outcomes
    ) USING (outcome_id)
    WHERE status = 'scored' AND task = ? AND model = ? AND variant = ? AND evaluator = ?
    """


def paired_bootstrap(differences: np.ndarray, blocks: int) -> Inference | None:
    """Of a difference and its resamples. The p-value is the level at which the interval reaches 0."""
    found = from_resamples(differences, blocks)
    if found.ci_low is None or found.ci_high is None:
        return None
    drawn = differences[1:][~np.isnan(differences[1:])]
    beyond = min(np.count_nonzero(drawn <= 0), np.count_nonzero(drawn >= 0))
    p_value = min(1.0, 2 * (int(beyond) + 1) / (len(drawn) + 1))
    if len(differences) <= FEWEST_FOR_PERCENTILES and found.stderr:
        p_value, _ = spread_test(float(differences[0]), found.stderr, min(len(drawn), blocks) - 1)
    # Every resample of a few cases may agree, which is no more evidence than their all going one way.
    p_value = max(p_value, sign_test(blocks, 0))
    detectable = HALF_WIDTHS_TO_DETECT * (found.ci_high - found.ci_low) / 2
    return Inference("paired_bootstrap", found.ci_low, found.ci_high, p_value, detectable or None)
