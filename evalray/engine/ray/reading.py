"""Runs the reads of a large dataset as Ray Data read tasks. Importing this module does not import Ray."""

from collections.abc import Generator, Sequence

import pyarrow as pa

from evalray.datasets.parts import GivenUp, Read
from evalray.engine.ray.cluster import connect, quiet_data_context, watched

# The driver gives the ids and writes the files, and cannot keep up with more.
_MOST_READERS = 8
_BLOCK_BYTES = 8 << 20
_WAITING_BYTES = 48 << 20
"""For each reader. Blocks are taken in order, so a reader's may wait for all those of the part before."""


def read_on_ray(address: str | None, reads: Sequence[Read], local: bool) -> Generator[pa.Table, None, None]:
    """Raises GivenUp if Ray cannot run them, or has only one CPU for them."""
    connect(address)
    import ray
    from ray.data import DataContext, ExecutionResources
    from ray.exceptions import RayError

    from evalray.datasets.load import read_tasks

    here = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and (node["NodeID"] == here or not local)]
    if (readers := min(_MOST_READERS, int(sum(node["Resources"].get("CPU", 0) for node in nodes)))) < 2:
        raise GivenUp
    context = quiet_data_context()
    context.max_errored_blocks = 0  # A user's own setting would let Ray leave rows out.
    context.target_max_block_size = _BLOCK_BYTES
    context.execution_options.resource_limits = ExecutionResources.for_limits(
        object_store_memory=readers * _WAITING_BYTES
    )
    try:
        with watched(address, ""):
            with DataContext.current(context):
                dataset = read_tasks(reads, readers, local=local)
            yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow")
    except RayError:
        raise GivenUp from None
