"""The meta-policy that ranks candidates for review."""
