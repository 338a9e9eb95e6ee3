"""`stream-ad replay`: recordings sent to Kafka, and the analyst who answers from their labels."""
