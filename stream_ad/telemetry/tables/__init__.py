"""Tables of any form, as Arrow batches and then as frames."""
