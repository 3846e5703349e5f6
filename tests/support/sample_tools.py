import asyncio
import sys
from datetime import date
from typing import Literal

from rtvoice.tools import CallContext, tool


@tool(read_only=True, holding_line="Hold on.")
def quote(count: int, size: Literal["small", "large"] = "small", json: date | None = None) -> dict:
    """Price an order.

    Args:
        count: How many.
    """
    return {"price": count * 2, "size": size, "day": json}


async def remember(word: str, call: CallContext) -> list:
    await asyncio.sleep(0)
    call.state.setdefault("words", []).append(word)
    return call.state["words"]


def misbehave(how: str) -> str:
    if how == "exit":
        sys.exit(1)
    return {"flood": "x" * 10**6}[how]


def _private(*anything):
    pass
