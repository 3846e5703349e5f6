"""Settings: their types, how they are loaded, and the endpoints that come from the environment."""
