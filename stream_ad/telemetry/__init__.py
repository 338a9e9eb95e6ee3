"""Messages, files and C37.118 streams in; columnar frames out."""
