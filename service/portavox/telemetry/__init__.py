"""Prometheus metrics, structured logs and OpenTelemetry spans."""
