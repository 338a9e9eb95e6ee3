"""What the service knows about itself: health, metrics and the reports between workers."""
