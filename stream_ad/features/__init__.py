"""From a source's records to windows of scaled grid features."""
