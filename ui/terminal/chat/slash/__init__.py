"""The chat's slash commands."""
