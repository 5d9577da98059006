"""The global tracer provider can be set once, so each of these runs in a process of its own."""

import os
import subprocess
import sys
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from evalray import Run
from tests.support.runs import ROOT, command, numbered, write_cases
from tests.support.traced import stored_names


def printed_by(script):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def received(monkeypatch):
    """The ids of the spans that reach an OTLP receiver on loopback."""
    ids = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            scopes = [scope for resource in request.resource_spans for scope in resource.scope_spans]
            ids.extend(span.span_id.hex() for scope in scopes for span in scope.spans)
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        # Only a flush can deliver them in time.
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
        yield ids
        server.shutdown()


def test_an_untraced_run_never_imports_opentelemetry(serve):
    serve()
    script = """
        import sys
        from evalray import evaluate
        cases = [{"input": "a", "target": "a"}]
        run = evaluate("generate", cases, "exact", models="openai/m", engine="inline")
        print([r.output for r in run.results()], len(run.spans()), "opentelemetry" in sys.modules)
    """
    assert printed_by(script) == "['a'] 0 False"


def test_the_users_provider_keeps_exporting_and_long_spans_are_whole():
    script = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from evalray.tracing.collector import collect

        provider, exporter = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        tracer = trace.get_tracer("theirs")
        with collect() as bucket:
            tracer.start_span("inside", attributes={str(n): n for n in range(500)}).end()
        tracer.start_span("outside").end()
        sizes = [len(span.attributes) for span in bucket.spans()]
        print([span.name for span in exporter.get_finished_spans()], sizes)
    """
    assert printed_by(script) == "['inside', 'outside'] [500]"


def test_a_provider_that_takes_no_processor_is_refused_with_the_way_out():
    script = """
        from opentelemetry import trace
        from evalray import UsageError
        from evalray.tracing.collector import install

        trace.set_tracer_provider(trace.NoOpTracerProvider())
        try:
            install()
        except UsageError as error:
            print(error)
    """
    assert "NoOpTracerProvider. Set an opentelemetry.sdk.trace.TracerProvider" in printed_by(script)


def test_an_exporter_is_added_once_however_often_it_is_asked_for(received):
    printed_by("""
        import pickle
        from evalray.telemetry import StrandsEvalsTelemetry
        from tests.support.traced import emit

        pickle.loads(pickle.dumps(StrandsEvalsTelemetry().setup_otlp_exporter()))
        emit("once")
    """)
    assert len(received) == 1


@pytest.mark.slow
def test_actors_export_every_span_over_otlp_before_they_end(serve, received):
    serve()
    cases = write_cases("cases.jsonl", numbered(40))
    flags = ("--task", "generate", "--model", "openai/m", "--actors", 2, "--trace", "--out", "run")
    done = command("run", "--dataset", cases, *flags)
    assert done.returncode == 0, done.stderr
    run = Run.open("run")
    assert stored_names(run) == {str(n): ["chat m"] for n in range(40)}
    assert sorted(received) == sorted(run.spans()["span_id"].to_pylist())
