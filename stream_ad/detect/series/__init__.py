"""The detector's work on a time series."""
