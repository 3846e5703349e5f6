"""The `client-message` requests: reset, and the five with which an evaluation sets up and reads a scenario."""
