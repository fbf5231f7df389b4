"""The graph's nodes, one to a file."""
