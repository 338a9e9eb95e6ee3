"""What happened and where, from the PMUs' own samples and with no model of the network."""
