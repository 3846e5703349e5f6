"""The base of the processors that stand for a worker."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from rtvoice.ipc.supervisor import Lost
from rtvoice.messages import Message
from rtvoice.pipeline import Processor

Send = Callable[[str, Message], None]

RETRIES = 2  # of one request. It may be the request that kills the worker


class Proxy(Processor):
    worker: ClassVar[str]

    def __init__(self, send: Send) -> None:
        self._send = send

    def request(self, message: Message) -> None:
        self._send(self.worker, message)

    def receive(self, message: Message | Lost) -> None:
        """Handle a result from the worker. It may belong to a job that was cancelled, or to an earlier call."""
        raise NotImplementedError
