"""A caller for any agent that speaks the wire protocol."""
