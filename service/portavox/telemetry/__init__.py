"""What a server reports about itself: Prometheus metrics, OpenTelemetry spans and structured logs."""
