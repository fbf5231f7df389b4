"""Processes: start them under a guard, read their output, and prove that they are gone."""
