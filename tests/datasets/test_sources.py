import bz2
import datetime
import decimal
import gzip
import itertools
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def tree(save):
    save("data/b.jsonl.gz", gzip.compress(b'{"input": "b"}'))
    save("data/a.csv", "input\na\n")
    save("data/deep/c.json.bz2", bz2.compress(b'[{"input": "c"}]'))
    save("data/deep/er/d.jsonl", '{"input": "d"}')
    save("odd [1]/e [2].jsonl", '{"input": "e"}')
    for ignored in ("README.md", ".hidden.jsonl", "_temporary/x.jsonl", "~$a.csv"):
        save(f"data/{ignored}", "nonsense")


@pytest.mark.parametrize("prefix", ["", "{cwd}/", "file://{cwd}/"])
@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("data", "abcd"),
        ("data/", "abcd"),
        ("data/a.csv", "a"),
        ("data/*.gz", "b"),
        ("data/[ab].*", "ab"),
        ("data/*/*.bz2", "c"),
        ("data/**/*.jsonl*", "bd"),
        ("data/**", "abcd"),
    ],
)
def test_folders_globs_and_uris_are_read_in_order_of_path(tree, inputs, prefix, location, expected):
    assert inputs(prefix.format(cwd=Path.cwd()) + location) == list(expected)


def test_a_list_of_paths_is_read_in_its_own_order(tree, inputs):
    assert inputs([Path("data/deep"), "data/a.csv"]) == ["c", "d", "a"]


def test_brackets_in_an_existing_name_are_not_a_pattern(tree, inputs):
    assert inputs("odd [1]/e [2].jsonl") == inputs("odd [1]/*.jsonl") == ["e"]


@pytest.mark.parametrize(
    ("data", "start"),
    [
        ("nowhere.jsonl", "nowhere.jsonl: there is no such file or folder."),
        ("data/*.parquet", "data/*.parquet: no dataset file matches."),
        ("nowhere/*.csv", "nowhere/*.csv: no dataset file matches."),
        ("data/README.md", "data/README.md: the name does not end in a known format."),
        ("nonesuch://bucket/a.csv", "nonesuch://bucket/a.csv: cannot be opened"),
        ("", "The dataset's path is empty."),
        (["data/a.csv", {"input": 1}], "The dataset, item 2: this is not a path."),
        ([{"input": 1}, 7], "The dataset, item 2: a row needs named fields"),
        ([{"input": object()}], "The dataset, item 1: a value of type object cannot be stored as JSON."),
        ({"input": [1]}, "A value of type dict is not a dataset."),
        ([], "The dataset: there are no rows."),
    ],
)
def test_what_is_no_dataset_is_refused(tree, refusal, data, start):
    assert refusal(data).startswith(start)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl.gz", gzip.compress(b'{"input": 1}\n' * 9)[:-9]),
        ("a.csv.gz", b"input\na"),
        ("a.parquet", b"PAR1"),
    ],
    ids=["cut short", "not compressed", "no footer"],
)
def test_a_damaged_file_is_named(save, refusal, name, content):
    assert refusal(save(name, content)).startswith(f"{name}: cannot be read")


def test_parquet_types_that_json_lacks_become_strings(save, cases):
    columns = {
        "id": [2**60 + 1],
        "input": [datetime.date(2024, 1, 5)],
        "target": [decimal.Decimal("1.10")],
        "nested": [{"at": datetime.datetime(2024, 1, 5, 6, 7, 8), "bytes": [b"caf\xc3\xa9", b"\xff\x00"]}],
        "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
    }
    pq.write_table(pa.table(columns), "a.parquet")
    metadata = {"nested": {"at": "2024-01-05T06:07:08", "bytes": ["café", "/wA="]}, "map": {"k": 1}}
    expected = [
        {
            "name": "1152921504606846977",
            "input": "2024-01-05",
            "expected_output": "1.10",
            "metadata": metadata,
        }
    ]
    assert cases("a.parquet") == cases(pa.table(columns)) == expected
    assert cases(save("b.parquet.gz", gzip.compress(Path("a.parquet").read_bytes()))) == expected


def test_a_record_batch_is_a_dataset(inputs):
    assert inputs(pa.record_batch({"input": ["007", None]})) == ["007", None]


def test_a_dataframe_keeps_mixed_types_and_its_named_index(cases):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {"id": ["a", "b"], "input": ["007", {"v": 1}], "target": [2**60 + 1, 2], "score": [0.5, None]}
    )
    frame["when"] = pandas.to_datetime(["2024-01-05", None])
    first, second = cases(frame.set_index("id"))
    assert list(first.values()) == ["a", "007", 2**60 + 1, {"score": 0.5, "when": "2024-01-05T00:00:00"}]
    assert list(second.values()) == ["b", {"v": 1}, 2, {"score": None, "when": None}]


def test_a_limit_ends_an_endless_generator(inputs, refusal):
    assert inputs(({"input": n} for n in itertools.count()), limit=3) == [0, 1, 2]
    assert refusal([{"input": 1}], limit=0).startswith("The limit is 0.")


def test_a_snapshot_of_a_file_does_not_import_ray(save):
    script = """
import pathlib, sys
from evalray.core.source import Source
from evalray.datasets.snapshot import take_snapshot
print(take_snapshot(Source("a.csv"), pathlib.Path("out")).rows, "ray" in sys.modules)
"""
    save("a.csv", "input\na\n")
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 False\n"
