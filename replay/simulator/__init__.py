"""Simulated grids, and the faults that are laid over them."""
