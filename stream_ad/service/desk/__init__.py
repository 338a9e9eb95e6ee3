"""The desk stage on Kafka: its election, its transactions and its state."""
