"""From a PMU or a concentrator into Kafka."""
