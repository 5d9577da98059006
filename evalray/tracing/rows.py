"""Spans as rows of the `spans` table."""

import base64
import math
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from evalray.core.values import storable, to_json

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_EPOCH = datetime.fromtimestamp(0, UTC)


def span_ids(span: "ReadableSpan") -> dict[str, Any]:
    return {
        "trace_id": f"{span.context.trace_id:032x}",
        "span_id": f"{span.context.span_id:016x}",
        "parent_span_id": f"{span.parent.span_id:016x}" if span.parent else None,
    }


def moment(nanoseconds: int | None) -> datetime:
    return _EPOCH + timedelta(microseconds=(nanoseconds or 0) // 1000)


def span_columns(span: "ReadableSpan") -> dict[str, Any]:
    """A span that was still open when its case ended has the status `unfinished`, and no end."""
    finished = span.end_time is not None
    events = [
        {
            "name": event.name,
            "time": moment(event.timestamp).isoformat(),
            "attributes": event.attributes or {},
        }
        for event in span.events
    ]
    return span_ids(span) | {
        "name": storable(str(span.name)),
        "kind": span.kind.name.lower(),
        "start_time": moment(span.start_time),
        "end_time": moment(span.end_time) if finished else None,
        "status": span.status.status_code.name.lower() if finished else "unfinished",
        "status_message": span.status.description and storable(span.status.description),
        "attributes": to_json(plain(span.attributes or {})),
        "events": to_json(plain(events)),
    }


def plain(value: Any) -> Any:
    """An attribute's value as strict JSON can hold it."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        return value if value.isascii() else storable(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return {str(name): plain(each) for name, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list | tuple) else str(value)
