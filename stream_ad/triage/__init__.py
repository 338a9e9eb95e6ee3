"""The desk stage: episodes and verdicts in, queue items out, no I/O."""
