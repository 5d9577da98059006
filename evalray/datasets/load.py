"""Ray Data read tasks, and a source as a Ray Dataset of stored cases."""

import atexit
import functools
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import ray.data
from ray.data.block import BlockMetadata

from evalray.core.source import Source
from evalray.datasets.parts import Read
from evalray.datasets.schema import CASES
from evalray.datasets.snapshot import take_snapshot

_READERS = 2


def to_ray_dataset(source: Source) -> ray.data.Dataset:
    """Validates the whole source now. The dataset streams from a snapshot that lasts until exit."""
    folder = Path(tempfile.mkdtemp(prefix="evalray-dataset-"))
    remove = functools.partial(shutil.rmtree, folder, ignore_errors=True)
    try:
        snapshot = take_snapshot(source, folder)
    except BaseException:
        remove()
        raise
    atexit.register(remove)
    reads = [functools.partial(_read, folder / chunk.name) for chunk in snapshot.chunks]
    return read_tasks(reads, _READERS, local=True, rows=[each.rows for each in snapshot.chunks], schema=CASES)


class _Tasks(ray.data.Datasource):
    def __init__(self, tasks: list[ray.data.ReadTask], *, local: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tasks = tasks
        self._local = local

    @property
    def supports_distributed_reads(self) -> bool:
        return not self._local

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *args: Any, **kwargs: Any) -> list[ray.data.ReadTask]:
        return self._tasks


def read_tasks(
    reads: Sequence[Read],
    readers: int,
    *,
    local: bool,
    rows: Sequence[int] | None = None,
    schema: pa.Schema | None = None,
) -> ray.data.Dataset:
    """The tables of `reads`, in order, from at most `readers` tasks at once. `rows` has each one's count."""
    counts: Sequence[int | None] = rows or [None] * len(reads)
    tasks = [
        ray.data.ReadTask(
            read, BlockMetadata(num_rows=count, size_bytes=None, input_files=None, exec_stats=None), schema
        )
        for read, count in zip(reads, counts, strict=True)
    ]
    # Local reads run on the driver's node, which on many clusters offers no CPU to tasks.
    dataset: ray.data.Dataset = ray.data.read_datasource(
        _Tasks(tasks, local=local),
        num_cpus=0,
        compute=ray.data.TaskPoolStrategy(size=min(readers, len(tasks))),
        override_num_blocks=len(tasks),
    )
    dataset.context.execution_options.preserve_order = True
    return dataset


def _read(path: Path) -> Iterator[pa.Table]:
    yield pq.ParquetFile(path).read()
