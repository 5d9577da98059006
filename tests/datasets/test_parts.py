"""A dataset that is read in parts gives what it gives when one process reads it."""

import gzip
import json
import logging
import pickle
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evalray.core.errors import DatasetError
from evalray.core.source import Source
from evalray.datasets import blocks, parts
from evalray.datasets.snapshot import take_snapshot
from evalray.engine.ray.reading import read_on_ray

PLAIN = [{"input": "007"}, {"input": 7, "target": 7.0}, {"input": {"a": [1]}, "x": {}}, {"input": "é}\u2028"}]
PLAIN += [{"input": "2024-01-02", "target": 10**30}, {"input": "long " * 30}, {"input": "\ud800"}]
ODD = [{"input": ""}, {"id": "twice", "input": 1}, {"question": 1}, {"input": {"media": "absent.png"}}]
LINES = [*map(json.dumps, PLAIN * 5 + ODD), "", "  ", "\ufeff" + json.dumps(PLAIN[0]), '{"input": }']


class Readers:
    """They read one part after another, and note how many rows they gave."""

    def __init__(self, most_tables=None):
        self.rows, self.tables, self.most_tables = 0, 0, most_tables

    def __call__(self, reads, local):
        for read in reads:
            logging.getLogger("evalray.datasets").propagate = False
            tables = list(pickle.loads(pickle.dumps(read))())
            logging.getLogger("evalray.datasets").propagate = True
            for table in tables:
                if self.tables == self.most_tables:
                    raise parts.GivenUp
                self.rows, self.tables = self.rows + len(table) - table["part"].null_count, self.tables + 1
                yield table


@pytest.fixture
def tiny_parts(monkeypatch):
    for name, value in {"FEWEST_ROWS": 0, "PART_BYTES": 90, "PART_ROWS": 5}.items():
        monkeypatch.setattr(parts, name, value)


@pytest.fixture
def tiny_chunks(monkeypatch, tiny_parts):
    monkeypatch.setattr(blocks, "CHUNK_ROWS", 4)
    monkeypatch.setattr(blocks, "CHUNK_CHARACTERS", 250)


@pytest.fixture
def result(caplog):
    """All that a user could see of a pass: its warnings, and its error or its files."""

    def of(data, readers=None, **fields):
        caplog.clear()
        with tempfile.TemporaryDirectory() as folder:
            try:
                taken = take_snapshot(Source(data, **fields), Path(folder), readers)
            except DatasetError as error:
                return caplog.messages, str(error)
            chunks = [pq.ParquetFile(taken.folder / each.name).read().to_pylist() for each in taken.chunks]
        return caplog.messages, (taken.id, taken.names_files, chunks)

    return of


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(
    files=st.lists(st.lists(st.sampled_from(LINES), min_size=6, max_size=20), min_size=1, max_size=2),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    most_tables=st.none() | st.integers(0, 5),
)
def test_any_lines_give_the_same_cases_and_messages(files, end, most_tables, save, result, tiny_chunks):
    paths = [save(f"{number}.jsonl", end.join(each)) for number, each in enumerate(files)]
    assert result(paths, Readers(most_tables)) == result(paths)


def test_readers_check_every_row_of_each_format(save, result, tiny_chunks):
    rows = [{"input": f"{n % 9:03}"} for n in range(20)]
    save("data/a.jsonl", lines(rows))
    save("data/b.csv", "input\n007\n1.10\n")
    save("data/c.jsonl.gz", gzip.compress(lines(rows).encode()))
    save("data/d.json", json.dumps(rows))
    pq.write_table(pa.Table.from_pylist(rows), "data/e.parquet", row_group_size=3)
    options = {"file_field": "file", "target": "{{ input }}!"}

    assert result("data", readers := Readers(), **options) == result("data", **options)
    assert readers.rows == 82


def test_an_id_that_repeats_in_a_later_part_is_refused_with_both_places(save, result, tiny_chunks):
    save("data/a.jsonl", "".join(f'\n{{"id": "{n}", "input": 0}}\n' for n in range(30)))
    rows = [{"id": f"b{n}", "input": 0} for n in range(17)] + [{"id": "24", "input": 0}]
    pq.write_table(pa.Table.from_pylist(rows), "data/b.parquet", row_group_size=3)

    _, error = result("data", readers := Readers())

    assert error.startswith('data/b.parquet, row 18: the id "24" is also that of data/a.jsonl, line 50.')
    assert readers.rows == 48


def test_a_given_id_may_not_be_one_that_was_made_in_an_earlier_chunk(refusal, tiny_chunks):
    rows = [{"input": "2+2", "target": "4"}] * 9 + [{"id": "7b423b09ad68-2", "input": 0}]
    assert 'item 10: the id "7b423b09ad68-2" is also that of The dataset, item 2.' in refusal(rows)


def test_the_first_of_several_bad_lines_is_named(save, result, tiny_chunks):
    good = lines([{"input": 1}] * 40).encode()
    _, error = result(save("a.jsonl", good + b"{oops}\n" + good * 20 + b"\xff\n"), Readers())
    assert error.startswith("a.jsonl, line 41: not valid JSON")


def test_a_readers_warning_is_given_once_by_the_driver(save, result, tiny_chunks):
    save("data/a.jsonl", lines([{"input": 1}] * 20))
    save("data/b.csv", 'input,target\n"a,1\nb",2\n')
    warnings, _ = result("data", Readers())
    assert [each[:40] for each in warnings] == ["data/b.csv, line 2: a quote that opens h"]


@pytest.mark.parametrize("fields", [{}, {"limit": 4500}, {"transform": dict}])
def test_readers_are_not_started_for_small_data_or_users_code(fields, save, result, request):
    if fields:
        request.getfixturevalue("tiny_parts")
    result(save("a.jsonl", lines([{"input": 1}] * 4200)), readers := Readers(), **fields)
    assert readers.tables == 0


def test_a_snapshots_id_is_the_same_in_every_release(snapshot):
    rows = [{"input": f"{n % 4000}", "target": n % 3} for n in range(9000)]
    assert snapshot(rows).id == "fe23c3e54c1ae280d098265b164448fc"


@pytest.mark.parametrize("last", ['{"input": "fine"}', "{oops}"])
def test_rays_read_tasks_give_the_same_result(last, save, result, tiny_parts, monkeypatch, ray_cluster):
    monkeypatch.setattr(parts, "PART_BYTES", 100_000)
    path = save("a.jsonl", lines(PLAIN * 1500) + last)
    given_rows = []

    def counted(reads, local):
        for table in read_on_ray(None, reads, local):
            given_rows.append(len(table) - table["part"].null_count)
            yield table

    assert result(path, counted) == result(path)
    assert sum(given_rows) >= 10_500
