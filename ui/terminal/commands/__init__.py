"""The commands, grouped by job. `cli.py` lists them, and loads only the group that is needed."""
