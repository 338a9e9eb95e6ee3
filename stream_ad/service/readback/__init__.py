"""Reads the telemetry topic again: for the raw data of an item, and for the quality report."""
