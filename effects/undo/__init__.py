"""Plans and carries out reverts, redos and rewinds."""
