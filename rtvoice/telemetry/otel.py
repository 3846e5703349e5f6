"""An OpenTelemetry trace for each turn. The SDK sends them from a thread of its own."""

from __future__ import annotations

import os
import time

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from rtvoice import __version__
from rtvoice.telemetry.timeline import Sink, Turn

_EXPORT_SECS = 2  # also how long a collector that is down can hold up the exit


class OpenTelemetry(Sink):
    def __init__(self, collector: str) -> None:
        resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "rtvoice")})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        exporter = OTLPSpanExporter(
            f"{collector.rstrip('/').removesuffix('/v1/traces')}/v1/traces", timeout=_EXPORT_SECS
        )
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("rtvoice", __version__)

    def turn(self, turn: Turn) -> None:
        epoch = time.time() - time.monotonic()

        def nanos(moment: float) -> int:
            return round((epoch + moment) * 1e9)

        whole = self._tracer.start_span("turn", attributes={"origin": turn.origin}, start_time=nanos(turn.whole.start))
        for span in (*turn.steps, *turn.beside):
            child = self._tracer.start_span(span.name, trace.set_span_in_context(whole), start_time=nanos(span.start))
            child.end(nanos(span.end))
        whole.end(nanos(turn.whole.end))

    def close(self) -> None:
        self._provider.shutdown()
