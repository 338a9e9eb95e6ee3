"""The detector stage on Kafka: its loop, its partitions and their checkpoints."""
