"""Cutting pending work into units."""

from evalray.engine.units import cut

MB = 1 << 20


def sizes(row_bytes, rows=100, size=40, fewest=1):
    units = cut([(path, range(rows)) for path in row_bytes], size, fewest, row_bytes)
    return [sum(len(taken) for _, taken in unit) for unit, _ in units]


def test_small_rows_fill_units_across_files():
    assert sizes({"a": 10, "b": 0}, size=60) == [60, 60, 60, 20]


def test_a_small_unit_is_as_full_as_its_rows_or_its_bytes_make_it():
    def shares(rows, row_bytes):
        return [share for _, share in cut([("a", range(rows))], 40, 1, {"a": row_bytes})]

    assert (shares(50, 10), shares(2, MB)) == ([1, 0.25], [0.5])


def test_large_rows_make_units_of_four_megabytes():
    assert sizes({"a": MB}) == [4] * 25


def test_each_file_is_cut_by_the_size_of_its_own_rows():
    assert sizes({"a": 10, "b": 2 * MB}, rows=40) == [40] + [2] * 20


def test_units_keep_enough_rows_to_fill_the_cap():
    assert sizes({"a": 100 * MB}, fewest=10) == [10] * 10
