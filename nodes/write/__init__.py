"""The `write` node, which applies approved bytes."""
