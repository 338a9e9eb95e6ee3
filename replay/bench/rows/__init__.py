"""How well independent rows are judged."""
