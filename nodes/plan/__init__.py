"""The `plan` node, which asks the model."""
