"""`bench attacks`: falsified PMUs among their neighbours."""
