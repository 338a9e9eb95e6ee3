"""The formats of telemetry messages, one a module, and the records that they share."""
