"""Committed scores, on their way to the driver of a steered run. The coordinator has no Arrow."""

import pyarrow as pa

from evalray.core.steering import TOLD
from evalray.store.schema import NAMED


def packed_scores(scores: pa.Table) -> bytes:
    import pyarrow.compute as pc

    # Only those of a named row are needed, and a judge's may be long.
    details = pc.if_else(pc.equal(scores["status"], NAMED), scores["details"], None)
    table, sink = scores.select(TOLD).append_column("details", details), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return bytes(sink.getvalue())


def unpacked_scores(packed: list[bytes]) -> pa.Table:
    return pa.concat_tables(pa.ipc.open_stream(each).read_all() for each in packed)
