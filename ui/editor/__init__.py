"""The front end for editors, over the Agent Client Protocol. A session of that protocol is a thread."""
