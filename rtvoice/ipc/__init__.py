"""Shared-memory rings, the control channel and the supervisor. Nothing here knows about speech."""
