"""The terminal front end: shows events, sends controls, decides nothing."""
