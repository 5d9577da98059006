from urllib.parse import parse_qsl

import duckdb
import pytest

from evalray.core.values import encode
from evalray.reports.html.case_query import CaseQuery, address, searched_sql


def test_an_address_names_only_what_is_chosen_and_reads_back_as_its_query():
    assert address() == "#cases"
    assert address(case="a&b", outcome=0) == "#cases?case=a%26b&outcome=0"
    filters = {"kind": "fail", "cell": 0, "key": "topic", "value": "", "search": "50% #1"}
    fields = parse_qsl(address(**filters).removeprefix("#cases?"), keep_blank_values=True)
    assert CaseQuery.parse(dict(fields)) == CaseQuery(**filters)


@pytest.mark.parametrize("field", [{"kind": "odd"}, {"page": "-1"}, {"cell": "1 OR 1"}, {"order": "id"}])
def test_a_value_that_does_not_fit_its_field_is_refused(field):
    with pytest.raises(ValueError, match=next(iter(field))):
        CaseQuery.parse(field)


@pytest.mark.parametrize(
    ("search", "value", "is_found"),
    [
        ("freda's ÉTÉ", "Freda\u2019s été", True),
        ("\u201c-3\u201d", '"\u22123"', True),
        ("$1.5 (a|b) [\\", "(a|b) costs $1.5 [\\", True),
        ("1.5", "105", False),
        ("hello", [{"role": "user", "content": "Hello"}], True),
        ("role", [{"role": "user", "content": "Hello"}], False),
    ],
)
def test_a_search_takes_words_literally_but_for_case_quotes_and_dashes(search, value, is_found):
    query = f"""SELECT regexp_matches({searched_sql("input")}, $3, 'i')
        FROM (SELECT $1 AS input, $2 AS input_type)"""
    with duckdb.connect() as db:
        patterns = CaseQuery(search=search).patterns
        assert all(db.execute(query, [*encode(value), each]).fetchone()[0] for each in patterns) == is_found
