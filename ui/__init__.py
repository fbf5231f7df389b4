"""The front ends, which show events and send controls, and what they say."""
