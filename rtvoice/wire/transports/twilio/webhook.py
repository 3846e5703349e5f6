"""What Twilio is told when the phone rings. Free of any web framework, so that a gateway can answer for its agents."""

from __future__ import annotations

from collections.abc import Mapping
from urllib.parse import parse_qsl

from twilio.request_validator import RequestValidator
from twilio.twiml.voice_response import VoiceResponse

from rtvoice.errors import UserError
from rtvoice.messages import CallerId

PATH = "twiml"  # under the page's address
SIGNATURE_HEADER = "X-Twilio-Signature"
CONTENT_TYPE = "text/xml"
CHALLENGE_PARAMETER = "challenge"

_LONGEST_VALUE = 256  # a <Parameter> holds fewer than 500 characters
_MOST_FIELDS = 200


class Refused(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Webhook:
    def __init__(self, public_url: str, environment: Mapping[str, str]) -> None:
        auth_token = environment.get("TWILIO_AUTH_TOKEN", "").strip()
        if public_url and not auth_token:
            raise UserError(
                "RTVOICE_PUBLIC_URL is set, so Twilio's signatures must be checked; "
                "set TWILIO_AUTH_TOKEN to the auth token in Twilio's console"
            )
        self._url = public_url + PATH
        self._validator = RequestValidator(auth_token) if public_url else None

    @property
    def checks_signatures(self) -> bool:
        """If not, it is for the server to decide who is let in."""
        return self._validator is not None

    def read(self, body: bytes, query: str, signature: str) -> CallerId:
        """Who is calling. `query` is still percent-encoded, as it was signed."""
        try:
            form = dict(parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MOST_FIELDS))
            url = f"{self._url}?{query}" if query else self._url
            is_genuine = self._validator is None or self._validator.validate(url, form, signature)
        except ValueError:
            raise Refused(400, "the request is not a form in UTF-8") from None
        if not is_genuine:
            reason = f"Twilio's signature is missing or wrong; check TWILIO_AUTH_TOKEN, and that it calls {self._url}"
            raise Refused(403, reason)
        # On a call that the account placed, the person is the one who was dialled.
        ends = ("To", "From") if form.get("Direction", "").startswith("outbound") else ("From", "To")
        values = [form.get(name, "") for name in ("CallSid", *ends)]
        if not values[0] or not all(value.isprintable() and len(value) <= _LONGEST_VALUE for value in values):
            raise Refused(400, f"CallSid is needed; it, From and To are text of at most {_LONGEST_VALUE} characters")
        return CallerId(*values)

    def build_redirect(self, challenge: str) -> str:
        """TwiML that has Twilio post the call again, with `challenge` in the URL that it signs."""
        response = VoiceResponse()
        response.redirect(f"{self._url}?{CHALLENGE_PARAMETER}={challenge}", method="POST")
        return str(response)


def connect(websocket_url: str, ticket: Mapping[str, str]) -> str:
    """TwiML that streams the call to the agent. The call ends when the socket closes."""
    response = VoiceResponse()
    stream = response.connect().stream(url=websocket_url)
    for name, value in ticket.items():
        stream.parameter(name=name, value=value)
    return str(response)


def busy() -> str:
    """TwiML for a busy tone. The call is never picked up."""
    response = VoiceResponse()
    response.reject(reason="busy")
    return str(response)
