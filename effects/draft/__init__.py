"""A thread's private view of its workspace."""
