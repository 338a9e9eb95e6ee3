"""The two stages wrapped in Kafka, with checkpoints and metrics."""
