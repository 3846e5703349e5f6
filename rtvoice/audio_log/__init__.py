"""The audio log: what is recorded of a call, and the files that hold it."""
