"""How well the review budget is spent."""
