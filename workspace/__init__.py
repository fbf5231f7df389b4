"""Files: read, preview, write, snapshot and revert."""
