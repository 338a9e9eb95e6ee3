"""`stream-ad bench speed`."""
