"""IEEE C37.118.2: its frames, and captures of them."""
