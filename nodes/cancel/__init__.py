"""The `cancel` node, which confirms a stop."""
