"""Streaming anomaly detection for power-grid telemetry."""
