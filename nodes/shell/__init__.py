"""The `shell` node, which runs commands and jobs."""
