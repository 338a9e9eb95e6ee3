"""The step that makes whole records of a source, however its values come. Files and Kafka share it."""
