import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evalray.datasets.reorder import reordered


@pytest.mark.parametrize(("cases", "per_chunk"), [(1, 5), (23, 5), (100, 3)])
def test_each_case_moves_to_its_place(tmp_path, cases, per_chunk):
    table = pa.table({"position": range(cases), "input": [f"case {n}" for n in range(cases)]})
    chunks = [table.slice(start, per_chunk) for start in range(0, cases, per_chunk)]
    wanted = np.random.default_rng(0).permutation(cases)

    written = reordered(chunks, len(chunks), np.argsort(wanted), tmp_path)

    inputs = [text for each in written for text in pq.read_table(tmp_path / each.name)["input"].to_pylist()]
    assert inputs == [f"case {n}" for n in wanted]
    assert sorted(path.name for path in tmp_path.iterdir() if path.suffix != ".parquet") == []
