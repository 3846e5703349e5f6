"""The built-in tools."""

from datetime import datetime

from rtvoice.tools import CallContext, tool


@tool(read_only=True)
def get_time() -> str:
    """Get the current local time and date."""
    return datetime.now().astimezone().strftime("%H:%M %Z on %A, %d %B %Y")


def set_speaking_speed(speed: float, call: CallContext) -> str:
    """Speak faster or slower.

    Args:
        speed: 1.0 is normal, 0.8 is slower and 1.3 is faster.
    """
    call.set_speed(speed)
    return f"The speaking speed is now {speed}."


def set_voice(voice: str, call: CallContext) -> str:
    """Speak with another voice.

    Args:
        voice: The name of the voice.
    """
    call.set_voice(voice)
    return f"The voice is now {voice}."


def end_call(call: CallContext) -> str:
    """End the call, when the user says goodbye or asks to hang up."""
    call.end_call()
    return "The call will end after your next sentence. Say a short goodbye."
