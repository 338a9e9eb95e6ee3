"""The analyst's page, its API and the offline report."""
