"""Reads, previews and writes files, and runs git."""
