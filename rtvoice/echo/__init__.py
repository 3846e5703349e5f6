"""Takes the voice of the bot out of the microphone signal."""
