"""The detector and the desk for Python programs. The `scan` command is a thin layer over this."""
