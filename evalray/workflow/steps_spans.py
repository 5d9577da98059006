"""Carries spans from a replica, where they were made, to the case that they belong to."""

from dataclasses import dataclass
from typing import Any

from evalray.core.scope import current_scope
from evalray.tracing.bucket import Bucket, case_bucket, span_ended, span_started

Exported = list[dict[str, Any]]


@dataclass(frozen=True)
class StepTrace:
    bucket: Bucket | None = None

    def export(self) -> Exported:
        """The finished spans, without the locks that keep the SDK's own from being pickled."""
        return [
            {
                "name": span.name,
                "context": span.context,
                "parent": span.parent,
                "kind": span.kind,
                "status": span.status,
                "start_time": span.start_time,
                "end_time": span.end_time,
                "attributes": dict(span.attributes or {}),
                "events": [(each.name, dict(each.attributes or {}), each.timestamp) for each in span.events],
            }
            for span in (self.bucket.spans() if self.bucket else ())
        ]


def adopt(exported: Exported) -> None:
    """Adds exported spans to the current case."""
    scope = current_scope.get()
    if scope is None or not exported:
        return
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import Event, ReadableSpan

    case_bucket(scope)
    for fields in exported:
        events = [Event(*each) for each in fields["events"]]
        arguments: dict[str, Any] = fields | {"events": events, "resource": Resource.get_empty()}
        span = ReadableSpan(**arguments)
        key = span.context.trace_id, span.context.span_id
        span_started(key, None, span)
        span_ended(key, span)
