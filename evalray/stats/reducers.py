"""Ways to turn the epochs of a case into one value, as SQL expressions."""

from evalray.core.reducers import epochs_needed

_VOTES = {"any": "{passes} > 0", "all": "{passes} = {tries}", "majority": "2 * ({passes}) > {tries}"}


def reduced_sql(reducer: str, passes: str, tries: str) -> str:
    """The value of a case that passed `passes` times out of `tries`. Null if that is too few tries."""
    k = epochs_needed(reducer)
    if reducer in _VOTES:
        value = f"({_VOTES[reducer].format(passes=passes, tries=tries)})::DOUBLE"
    elif reducer.startswith("pass^"):
        value = _all_drawn_from(passes, tries, k)
    else:
        value = f"1 - {_all_drawn_from(f'{tries} - ({passes})', tries, k)}"
    return f"CASE WHEN {tries} >= {k} THEN {value} END"


def _all_drawn_from(some: str, tries: str, k: int) -> str:
    """C(some, k) / C(tries, k), as a product of ratios, which neither overflows nor misses 0 and 1."""
    return f"list_product([greatest({some} - i, 0) / ({tries} - i) FOR i IN range({k})])"
