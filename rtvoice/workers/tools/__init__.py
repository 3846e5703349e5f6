"""The tools worker, and the two kinds of tool that it hosts: Python functions and MCP servers."""
