"""The `tools` node, which carries out every call that is no edit, command or question."""
