"""JSON values that are easy to lose on the way."""

import json

from hypothesis import strategies as st

AWKWARD = [
    {"v": 1},
    {"v": "x"},
    "007",
    {},
    [],
    2**80,
    1.0,
    1,
    True,
    None,
    "",
    "2024-01-05",
    "\ud800",
    "a\u2028b",
]
TEXT = st.text(st.characters(max_codepoint=0xDBFF) | st.just("😀"), max_size=20)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=8,
)


def as_file(name, rows):
    return json.dumps(rows, indent=1) if name.endswith(".json") else "\n".join(map(json.dumps, rows))
