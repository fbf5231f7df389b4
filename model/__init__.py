"""The endpoint: requests, streams and retries."""
