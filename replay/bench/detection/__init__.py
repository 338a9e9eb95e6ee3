"""How well time series are judged."""
