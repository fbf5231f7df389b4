"""What `stage`, `write`, `shell` and `finish` do for a draft."""
