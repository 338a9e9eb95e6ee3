"""Trials of the running service."""
