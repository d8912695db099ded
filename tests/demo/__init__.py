"""A coffee shop whose relay is killed at the worst moment. `make demo` runs it."""
