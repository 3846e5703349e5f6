"""Where the timeline goes: the log, Prometheus, OpenTelemetry and a trace file."""
