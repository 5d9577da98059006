"""The seeded random order in which a run takes its cases."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalray.core.errors import UsageError
from evalray.results.view import field_sql
from evalray.stats.sequential import Floats, order_keys
from evalray.store import database
from evalray.store.cases import chunks
from evalray.store.folder import Folder

Ranks = NDArray[np.int64]
Clusters = Mapping[str, str]
"""The name of each case's draw, by the case's id, in the order of the dataset."""


@dataclass(frozen=True, eq=False)
class Cases:
    """Those of one task, in the order in which they are drawn."""

    ids: Sequence[str]
    ranks: Ranks

    @cached_property
    def places(self) -> dict[str, int]:
        return {case_id: place for place, case_id in enumerate(self.ids)}

    def within(self, prefix: int) -> int:
        return int(np.searchsorted(self.ranks, prefix))


@dataclass(frozen=True, eq=False)
class Order:
    cases: Mapping[str, Cases]
    weights: Floats
    """Each draw's, by its rank. A draw tends to come sooner in proportion to its weight."""

    def __len__(self) -> int:
        return len(self.weights)


def draw_order(tasks: Mapping[str, Clusters], weights: Mapping[str, float], seed: int) -> Order:
    """A task's cases share its weight. Its own order depends on neither that nor the other tasks."""
    keys, shares, numbers, start = [], [], {}, 0
    for task, clusters in tasks.items():
        sizes = Counter(clusters.values())
        counts = np.fromiter(sizes.values(), float)
        shares.append(counts * weights[task] / len(clusters))
        keys.append(order_keys(seed, task, sizes, counts) * (len(clusters) / weights[task]))
        number = {name: place for place, name in enumerate(sizes, start)}
        numbers[task] = np.fromiter(map(number.__getitem__, clusters.values()), np.int64)
        start += len(sizes)
    drawn = np.argsort(np.concatenate(keys), kind="stable")
    rank_of, cases = np.argsort(drawn), {}
    for task, clusters in tasks.items():
        ids, ranks = list(clusters), rank_of[numbers[task]]
        by_rank = np.argsort(ranks, kind="stable")
        cases[task] = Cases([ids[each] for each in by_rank], ranks[by_rank])
    return Order(cases, np.concatenate(shares)[drawn])


def read_cases(folder: Folder, dataset: str, value: str, columns: Sequence[str]) -> dict[str, str]:
    """The SQL expression `value`, over `columns`, for each case of a snapshot, in the dataset's order."""
    found: dict[str, str] = {}
    with database.connect() as db:
        for path in chunks(folder, dataset):
            db.register("cases", pa.concat_tables(folder.scan(path, None, ["case_id", *columns])))
            found.update(db.execute(f"SELECT case_id, {value} FROM cases").fetchall())
    return found


def read_clusters(folder: Folder, dataset: str, field: str | None) -> Clusters:
    name = f"coalesce('=' || {field_sql(field)}, '#' || case_id)"
    return read_cases(folder, dataset, name, [] if field is None else ["metadata"])


def check_field(found: Sequence[Clusters], field: str | None) -> None:
    if field is not None and not any(name[0] == "=" for each in found for name in each.values()):
        raise UsageError(f'no case has a value for the metadata field "{field}". Check --cluster-by.')
