"""Columns of text in Arrow, with Python's own rules for the values that Arrow might treat otherwise."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

# All that `str.strip` removes. Arrow's idea of white space follows another table.
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))


def patched(texts: pa.Array, where: pa.Array, change: Callable[[str], str]) -> pa.Array:
    """`texts`, with `change` applied to those for which `where` is true."""
    where = pc.fill_null(where, False)
    if not where.true_count:
        return texts
    return pc.replace_with_mask(
        texts, where, pa.array(map(change, texts.filter(where).to_pylist()), texts.type)
    )


def stripped(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim(texts, _SPACES)


def is_filled(texts: pa.Array) -> pa.Array:
    return pc.not_equal(pc.utf8_ltrim(texts, _SPACES), "")


def beyond_ascii(texts: pa.Array) -> pa.Array:
    return pc.invert(pc.string_is_ascii(texts))
