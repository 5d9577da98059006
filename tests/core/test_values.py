import dataclasses

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import BaseModel

from evalray.core.values import as_text, decode, digest, encode, storable, to_json

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)))
@example("007")
@example("null")
@example("\ud800")
@example({"text": "é\udfff"})
def test_a_value_comes_back_from_an_arrow_column_as_it_was(value):
    text, kind = encode(value)
    assert repr(decode(pa.array([text], pa.string())[0].as_py(), kind)) == repr(value)


def test_records_and_arrays_are_stored_as_plain_json():
    class Model(BaseModel):
        a: int

    point = dataclasses.make_dataclass("Point", ["x"])(np.array([1, 2]))
    assert to_json([Model(a=1), point, np.bool_(True), "é"]) == '[{"a":1},{"x":[1,2]},true,"é"]'


def test_what_json_cannot_hold_is_refused_by_its_type():
    with pytest.raises(TypeError, match="type set cannot be stored"):
        encode({"a": {1}})


def test_text_stays_text_and_the_rest_becomes_json():
    assert [as_text(value) for value in ('"a"', None, 0, [True])] == ['"a"', "", "0", "[true]"]
    assert storable("a\ud800é") == "a\\ud800é"


def test_a_digest_depends_on_where_its_parts_divide():
    assert (
        len({digest("ab", "c"), digest("a", "bc"), digest("abc"), digest("abc", ""), digest("\ud800")}) == 5
    )
