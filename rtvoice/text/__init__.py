"""Pure functions on words: what to speak, where to split it, and when a caller has finished."""
