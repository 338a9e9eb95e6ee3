"""The area stage: compares each PMU with its neighbours, to find falsified data."""
