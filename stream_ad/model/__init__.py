"""The encoder-decoder-encoder ensemble, its training and its bundle on disk."""
