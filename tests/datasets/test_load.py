import pyarrow as pa
import pytest
import ray.data

from evalray.core.case import Case
from evalray.core.errors import DatasetError
from evalray.core.source import Source
from evalray.datasets.load import to_ray_dataset
from evalray.datasets.schema import CASES

pytestmark = pytest.mark.usefixtures("ray_cluster")


def test_a_loaded_dataset_passed_back_gives_the_same_cases(stored):
    values = [{"v": 1}, {"v": "x"}, "007", {}, 2**80, None, "\ud800"]
    rows = [{"q": value, "target": value, "said": value, "t": value} for value in values] * 700
    dataset = to_ray_dataset(Source(rows, input="q", output="said"))
    assert (dataset.count(), dataset.schema().base_schema) == (4900, CASES)
    assert stored(dataset) == stored(rows, input="q", output="said")


def test_filtered_and_limited_cases_keep_their_ids_and_fields(cases):
    originals = [Case(input=n, expected_trajectory=["search"]) for n in range(9)]
    dataset = to_ray_dataset(Source(originals)).filter(lambda row: row["position"] % 2).limit(3)
    assert cases(dataset) == cases(originals)[1:7:2]


def test_a_case_changed_by_map_gets_a_new_fingerprint(stored):
    dataset = to_ray_dataset(Source([{"id": "a", "input": "x"}]))
    changed = dataset.map(lambda row: {**row, "input": "y", "level": 2})
    assert stored(changed) == stored([{"id": "a", "input": "y", "level": 2}])


def test_loading_validates_at_once():
    with pytest.raises(DatasetError, match='item 2: no field "input"'):
        to_ray_dataset(Source([{"input": 1}, {"q": 2}]))


def test_any_ray_dataset_is_read_in_order_and_left_as_it_was(inputs):
    dataset = ray.data.from_arrow([pa.table({"q": [f"00{n}", "x"]}) for n in range(3)])
    dataset.context.execution_options.preserve_order = False
    assert inputs(dataset, input="q", limit=5) == ["000", "x", "001", "x", "002"]
    assert not dataset.context.execution_options.preserve_order
