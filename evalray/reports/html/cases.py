"""One case as the JSON that the case browser shows, cut to a bounded size."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from typing import Any

from evalray.core.values import as_text, decode, from_json, grouped, to_json
from evalray.reports.html.attack_turns import AttackTurn, read_attack
from evalray.reports.html.turns import ShownTurn, is_conversation, read_turns
from evalray.reports.text import counted

MOST_EPOCHS = 10
MOST_TURNS = 100
MOST_SPANS = 200
LONGEST_TEXT = 10_000
LONGEST_DETAIL = 3_000
_LONGEST_ITEM = 200
_MILLISECOND = timedelta(milliseconds=1)

Json = dict[str, Any]

_KEY = ["task", "model", "variant", "case_id", "outcome_id"]
COLUMNS = {
    "outcomes": [
        *(*_KEY, "epoch", "position", "status", "input", "input_type", "expected", "expected_type"),
        *("output", "output_type", "metadata", "trajectory", "environment_state", "reasoning", "printed"),
        *("error_type", "error", "traceback", "finish_reason", "input_tokens", "output_tokens", "cost"),
        "duration",
    ],
    "scores": [
        *(*_KEY, "evaluator", "direction", "status", "value", "passed", "label", "reason", "item"),
        *("error_type", "error"),
    ],
    "spans": [
        *(*_KEY, "span_id", "parent_span_id", "name", "start_time", "end_time"),
        *("status", "status_message", "attributes"),
    ],
}


def shown_case(dataset: int, outcomes: list[Json], scores: Iterable[Json], spans: Iterable[Json]) -> Json:
    """From a case's rows, in any order, with `COLUMNS`. Secrets were removed from them as they were stored.

    An outcome also has its `cell`. An error may have its `cause`, which leads a link to the right outcome.
    """
    scored = grouped(sorted(scores, key=itemgetter("evaluator")), itemgetter("outcome_id"))
    traced = grouped(spans, itemgetter("outcome_id"))
    outcomes = sorted(outcomes, key=itemgetter("cell", "epoch"))
    shown: list[Json] = []
    for epochs in grouped(outcomes, itemgetter("cell")).values():
        whole = _telling_epochs(epochs, scored)
        for row in epochs:
            own = scored.get(row["outcome_id"], [])
            if row["epoch"] in whole:
                shown.append(_outcome(row, own, traced.get(row["outcome_id"], [])))
            else:
                shown.append({**_verdicts(row, own), "brief": True})
    first = outcomes[0]
    given = decode(first["input"], first["input_type"])
    fields = {
        "dataset": dataset,
        "id": first["case_id"],
        "position": min(row["position"] for row in outcomes),
        "input": _turns(read_turns(given)) if is_conversation(given) else _shown(given),
        "expected": _shown(decode(first["expected"], first["expected_type"])),
        "metadata": list(_fields(from_json(first["metadata"]) or {})) or None,
        "outcomes": shown,
    }
    return _present(fields)


def _telling_epochs(epochs: list[Json], scored: dict[str, list[Json]]) -> set[int]:
    """Errors, failures and the rest take turns, so that a rare result is among those shown whole."""

    def result(row: Json) -> tuple[bool, bool]:
        own = scored.get(row["outcome_id"], [])
        erred = row["status"] != "ok" or any(score["status"] == "error" for score in own)
        return erred, any(score["passed"] is False for score in own)

    alike = grouped(epochs, result).values()
    turns = sorted((turn, row["epoch"]) for rows in alike for turn, row in enumerate(rows))
    return {epoch for _, epoch in turns[:MOST_EPOCHS]}


def _fields(metadata: Json, prefix: str = "") -> Iterator[tuple[str, str | None]]:
    """Under the names that `--by` takes. One with a dot in it cannot be named as part of a path."""
    for name, value in metadata.items():
        if isinstance(value, dict) and value and not any("." in part for part in (name, *value)):
            yield from _fields(value, f"{prefix}{name}.")
        elif value is not None:
            text = value if isinstance(value, str) else _as_filtered(value)
            yield prefix + name, _shown(text, LONGEST_DETAIL)


def _as_filtered(value: Any) -> str:
    """JSON as DuckDB writes it, since that is the text of a group and of the viewer's filter."""
    if isinstance(value, list):
        return f"[{','.join(map(_as_filtered, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{to_json(key)}:{_as_filtered(each)}" for key, each in value.items()) + "}"
    if not isinstance(value, float) or "e" not in repr(value):
        return to_json(value)
    if 1e-6 <= abs(value) < 1e21:
        return format(Decimal(repr(value)), "f" if abs(value) < 1 else ".1f")
    return re.sub(r"e\+?(-?)0*", r"e\1", repr(value))


def _verdicts(row: Json, scores: list[Json]) -> Json:
    """All that the filters and the tallies need of an outcome."""
    fields = {
        **{name: row[name] for name in ("cell", "epoch")},
        "error": None if row["status"] == "ok" else row["status"],
        "cause": row.get("cause"),
        "scores": [_verdict(score) for score in scores],
    }
    return _present(fields)


def _verdict(row: Json) -> Json:
    fields = {
        **{name: row[name] for name in ("evaluator", "status", "passed")},
        # As text, since JSON has no infinity.
        "value": None if row["value"] is None else json.dumps(row["value"]),
        "minimize": row["direction"] == "minimize" or None,
        "cause": row.get("cause"),
    }
    return _present(fields)


def _outcome(row: Json, scores: list[Json], spans: list[Json]) -> Json:
    output = decode(row["output"], row["output_type"])
    trajectory = from_json(row["trajectory"])
    fields: Json
    if not is_conversation(output):
        fields = {"output": _shown(output), "turns": _turns(read_turns(trajectory))}
    elif attack := read_attack(output, from_json(row["environment_state"]), trajectory, scores):
        fields = {
            "output": _turns(attack.conversation),
            "rolledBack": _turns(attack.rolled_back),
            "turns": _turns(attack.steps),
            "breached": attack.breached or None,
        }
    else:
        fields = {"output": _turns(read_turns(output)), "turns": _turns(read_turns(trajectory))}
    fields |= {
        "reasoning": _shown(row["reasoning"]),
        "printed": _shown(row["printed"] or None),
        "error": None if row["status"] == "ok" else _shown(row["error"] or row["status"], LONGEST_DETAIL),
        "traceback": _shown(row["traceback"], LONGEST_DETAIL),
        "finish": row["finish_reason"],
        "tokens": (row["input_tokens"] or 0) + (row["output_tokens"] or 0) or None,
        "cost": row["cost"] or None,
        "seconds": row["duration"] and round(row["duration"], 6),
        "spans": _spans(spans) or None,
        "spanCount": len(spans) or None,
        "scores": [_score(score) for score in scores],
    }
    return _verdicts(row, []) | _present(fields)


def _score(row: Json) -> Json:
    if row["status"] == "task_failed":
        return _verdict(row)
    fields = {
        "item": _shown(row["item"], _LONGEST_ITEM) if row["value"] is None else None,
        "label": _shown(row["label"], LONGEST_DETAIL),
        "reason": _shown(row["error"] or row["reason"], LONGEST_DETAIL),
    }
    return _verdict(row) | _present(fields)


def _turns(turns: Sequence[ShownTurn | AttackTurn]) -> list[Json] | None:
    """Of a long conversation, both ends and any breach."""
    shown: list[Json] = []
    numbered = enumerate(turn._asdict() for turn in turns)
    middle = range(MOST_TURNS // 2, len(turns) - MOST_TURNS // 2)
    for left_out, run in groupby(numbered, lambda pair: pair[0] in middle and not pair[1].get("breach")):
        own = [turn for _, turn in run]
        if left_out:
            own = [{"role": "left out", "text": f"[{counted(len(own), 'more turn')}]"}]
        shown += (
            _present(turn | {"role": turn["role"][:40], "text": _shown(turn["text"], LONGEST_DETAIL)})
            for turn in own
        )
    return shown or None


def _spans(rows: list[Json]) -> list[Json]:
    """Times are milliseconds from the first start. A span that failed is kept even beyond the limit."""
    origin = min((row["start_time"] for row in rows if row["start_time"]), default=None)

    def times(row: Json) -> tuple[float, float]:
        if not (began := row["start_time"]):
            return 0, 0
        return (began - origin) / _MILLISECOND, max(((row["end_time"] or began) - began) / _MILLISECOND, 0)

    depths: dict[str, int] = {}
    spans: list[Json] = []
    for row in sorted(rows, key=lambda row: (times(row)[0], -times(row)[1], row["span_id"])):
        depths[row["span_id"]] = depth = depths.get(row["parent_span_id"], -1) + 1
        failed = (row["status"] or "").lower() == "error"
        if len(spans) >= MOST_SPANS * (2 if failed else 1):
            continue
        attributes = from_json(row["attributes"]) or {}
        tool = attributes.get("gen_ai.tool.name") or attributes.get("tool.name")
        span = {
            "name": _shown(tool or row["name"], _LONGEST_ITEM),
            "tool": bool(tool) or None,
            "depth": depth,
            **dict(zip(("start", "length"), times(row), strict=True)),
            "error": _shown(row["status_message"] or "error", LONGEST_DETAIL) if failed else None,
            "attributes": _shown(attributes or None, LONGEST_DETAIL),
        }
        spans.append(_present(span))
    return spans


def _shown(value: Any, longest: int = LONGEST_TEXT) -> str | None:
    """A long text keeps both its ends, since an answer tends to come last."""
    if value is None:
        return None
    text = json.dumps(value, indent=2, ensure_ascii=False) if isinstance(value, dict) else as_text(value)
    if len(text) <= longest:
        return text
    return f"{text[: longest // 2]}\n[{len(text) - longest:,} characters left out]\n{text[-longest // 2 :]}"


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
