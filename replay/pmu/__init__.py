"""A recording served or captured as a C37.118 PMU."""
