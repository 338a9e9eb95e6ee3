"""Command-line wiring. Heavy imports stay inside the commands, so that start-up is quick."""
