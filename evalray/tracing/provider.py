"""A tracer provider that follows OpenTelemetry's environment variables and loses no evidence."""

import os
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SimpleSpanProcessor

from evalray.core.errors import UsageError

_SDK_LIMIT = 128
_LIMIT = 100_000
# The SDK's queue of 2,048 overflows, and drops spans, when a few hundred cases end together.
_QUEUE = 65_536
_EXPORTERS = {
    "http/protobuf": ("http", "'evalray[otlp]'"),
    "grpc": ("grpc", "opentelemetry-exporter-otlp-proto-grpc"),
}

_added: WeakKeyDictionary[TracerProvider, list[tuple[str, dict[str, Any]]]] = WeakKeyDictionary()


def new_provider() -> TracerProvider:
    provider = TracerProvider()
    if _otlp_setting("ENDPOINT") and "otlp" in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp"):
        add_exporter(provider, "otlp", {})
    return provider


def add_exporter(provider: TracerProvider, kind: str, options: dict[str, Any]) -> None:
    """Adds a `console` or `otlp` exporter, once: a provider cannot give one up again."""
    added = _added.setdefault(provider, [])
    if (kind, options) not in added:
        provider.add_span_processor(
            _otlp(options) if kind == "otlp" else SimpleSpanProcessor(ConsoleSpanExporter(**options))
        )
        added.append((kind, options))


def _otlp(options: dict[str, Any]) -> BatchSpanProcessor:
    protocol = _otlp_setting("PROTOCOL") or "http/protobuf"
    if protocol not in _EXPORTERS:
        raise UsageError(
            f'OTEL_EXPORTER_OTLP_PROTOCOL is "{protocol}". Choose from: {", ".join(_EXPORTERS)}.'
        )
    transport, package = _EXPORTERS[protocol]
    try:
        module = import_module(f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter")
    except ImportError:
        raise UsageError(f"Exporting spans over OTLP needs another package: pip install {package}") from None
    queue = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUE
    return BatchSpanProcessor(module.OTLPSpanExporter(**options), max_queue_size=queue)


def lift_limits(provider: TracerProvider) -> None:
    """A long conversation takes an event, or several attributes, for each message. Chosen limits stay."""
    # The SDK has no setter, and the tracers that already exist share this object.
    limits = provider._span_limits
    if limits.max_span_attributes == _SDK_LIMIT:
        limits.max_span_attributes = _LIMIT
    if limits.max_events == _SDK_LIMIT:
        limits.max_events = _LIMIT


def _otlp_setting(name: str) -> str:
    specific = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return (specific or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()
