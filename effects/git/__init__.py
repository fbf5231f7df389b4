"""Records git's state, and takes a change to it back."""
