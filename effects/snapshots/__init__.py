"""Finds what commands changed, by snapshots of the workspace."""
