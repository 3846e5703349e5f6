"""Expiring, single-use proofs that a webhook request or a stream belongs to a call that the agent accepted.

Twilio's signature carries no time, so a recorded request stays valid for ever. The webhook therefore redirects Twilio
to a URL with a challenge, which only Twilio can sign, and answers that second request with the stream's ticket.
Both are `expiry.nonce.HMAC`, so any agent with the same token can check them, after a restart too.
"""

from __future__ import annotations

import hmac
import json
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rtvoice.messages import CallerId

_GOOD_FOR_SECS = 60  # Twilio connects at once; the rest is for its retries, and for clocks that differ

Purpose = Literal["challenge", "stream"]


@dataclass(frozen=True)
class Grant:
    """One admission of a call. A challenge and the ticket that answers it share the nonce, and are used up together."""

    caller: CallerId
    expires_at: int
    nonce: str

    @classmethod
    def create(cls, caller: CallerId) -> Grant:
        return cls(caller, int(time.time()) + _GOOD_FOR_SECS, secrets.token_hex(16))

    def sign(self, purpose: Purpose, key: str) -> str:
        caller = self.caller
        fields = [f"twilio {purpose}", caller.call_id, caller.number, caller.own_number, self.expires_at, self.nonce]
        digest = hmac.digest(key.encode(), json.dumps(fields).encode(), "sha256")
        return f"{self.expires_at}.{self.nonce}.{digest.hex()}"

    def to_parameters(self, key: str) -> dict[str, str]:
        """The stream's ticket. Its `start` message names no numbers, so they travel here too."""
        return {"token": self.sign("stream", key), "caller": self.caller.number, "called": self.caller.own_number}


def issue(caller: CallerId, key: str) -> dict[str, str]:
    return Grant.create(caller).to_parameters(key)


class GrantVerifier:
    def __init__(self, key: str) -> None:
        self._key = key
        self._used: dict[str, int] = {}  # expiry by nonce, so it holds only the calls of the last _GOOD_FOR_SECS

    def verify_grant(self, proof: str, purpose: Purpose, caller: CallerId) -> Grant | None:
        """None for a proof that is missing, altered, another call's, expired or used."""
        try:
            expires_at, nonce, _ = proof.split(".")
            grant = Grant(caller, int(expires_at), nonce)
        except ValueError:
            return None
        is_genuine = proof.isascii() and hmac.compare_digest(proof, grant.sign(purpose, self._key))
        return grant if is_genuine and time.time() < grant.expires_at and nonce not in self._used else None

    def redeem_ticket(self, call_sid: str, parameters: Mapping[str, str]) -> CallerId | None:
        """Use up a stream's ticket. None if it is not valid."""
        caller = CallerId(call_sid, parameters.get("caller", ""), parameters.get("called", ""))
        if not (grant := self.verify_grant(parameters.get("token", ""), "stream", caller)):
            return None
        now = time.time()
        self._used = {nonce: expires_at for nonce, expires_at in self._used.items() if now < expires_at}
        self._used[grant.nonce] = grant.expires_at
        return caller
