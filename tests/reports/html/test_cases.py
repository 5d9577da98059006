from datetime import UTC, datetime, timedelta

from evalray.core.values import to_json
from evalray.reports.html.cases import COLUMNS, shown_case


def row(table, **fields):
    return dict.fromkeys(COLUMNS[table]) | {"case_id": "a", "outcome_id": "o"} | fields


def shown(spans=(), **fields):
    return shown_case(0, [row("outcomes", cell=0, epoch=0, position=0, status="ok", **fields)], [], spans)


def test_metadata_has_the_names_and_texts_that_a_break_down_gives_it():
    metadata = to_json({"topic": "sums", "source": {"year": 2020, "new": True}, "tags": ["a"], "gone": None})
    assert dict(shown(metadata=metadata)["metadata"]) == {
        "topic": "sums",
        "source.year": "2020",
        "source.new": "true",
        "tags": '["a"]',
    }


def test_a_long_conversation_keeps_both_its_ends():
    messages = [{"role": "user", "content": str(n)} for n in range(130)]
    texts = [turn["text"] for turn in shown(trajectory=to_json(messages))["outcomes"][0]["turns"]]
    assert texts == [*map(str, range(50)), "[30 more turns]", *map(str, range(80, 130))]


def test_a_failed_span_is_shown_though_it_comes_after_the_limit():
    start = datetime(2025, 1, 1, tzinfo=UTC)
    spans = [
        row("spans", span_id=str(n), name=f"step {n}", start_time=start + timedelta(seconds=n), status="ok")
        for n in range(250)
    ]
    spans[240] |= {"status": "error", "attributes": '{"tool.name": "search"}'}
    (outcome,) = shown(spans)["outcomes"]
    assert (len(outcome["spans"]), outcome["spanCount"]) == (201, 250)
    assert outcome["spans"][-1].items() >= {"name": "search", "error": "error", "start": 240_000}.items()
