"""What a tool's author needs. Any typed function is a tool; these are for those that want more."""

from rtvoice.tools.api import CallContext, tool

__all__ = ["CallContext", "tool"]
