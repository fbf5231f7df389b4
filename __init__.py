"""Interlock: an agent harness for people who let a model change their files."""
