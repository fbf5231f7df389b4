"""What an owner has in flight, and what the nodes do it with: scans, edits, commands, jobs and the history."""
