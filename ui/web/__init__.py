"""The HTTP API and the page: they show events and send controls, and decide nothing."""
