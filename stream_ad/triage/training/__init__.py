"""Training a policy. Nothing on the stream's path imports this."""
