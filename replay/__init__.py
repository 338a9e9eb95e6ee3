"""Data sets, a simulated grid and a simulated analyst, to feed and to measure stream-ad."""
