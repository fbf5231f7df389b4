"""Plain types that every room shares. Nothing here imports more than the standard library."""
