"""`stream-ad demo`."""
