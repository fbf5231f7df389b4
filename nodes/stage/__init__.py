"""The `stage` node, which checks and previews calls."""
