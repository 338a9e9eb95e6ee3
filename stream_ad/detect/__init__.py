"""The detector stage: frames in, episodes out, no I/O."""
