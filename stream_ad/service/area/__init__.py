"""The area stage in the service."""
