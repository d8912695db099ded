"""make torture: random faults under load, and one judge of what reaches Kafka."""
