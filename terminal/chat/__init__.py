"""The resident conversation."""
