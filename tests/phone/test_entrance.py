"""Who gets through, at the real listeners."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from twilio.request_validator import RequestValidator
from websockets import ConnectionClosed, InvalidStatus
from websockets.asyncio.client import connect

from perf.callers.twilio import NUMBER, OWN_NUMBER, Busy, Stream, ring
from perf.common.servers import free_port
from rtvoice.errors import UserError
from rtvoice.messages import CallerId
from rtvoice.wire.transports.twilio import entrance, tickets
from tests.support.listeners import TOKEN, served, until

PUBLIC_URL, AUTH_TOKEN = "https://bot.example/voice", "a-made-up-auth-token"
SIGNED = {"auth_token": AUTH_TOKEN, "public_url": PUBLIC_URL}
FORM = {"CallSid": "CA1", "From": NUMBER, "To": OWN_NUMBER}


@pytest.fixture(autouse=True)
def _auth_token(monkeypatch):
    monkeypatch.setenv("TWILIO_AUTH_TOKEN", AUTH_TOKEN)


def phone_agent(**variables):
    return served(settings=["transport.type=twilio"], **variables)


@pytest.fixture
async def agent():
    async with phone_agent() as agent:
        yield agent


@pytest.fixture
async def public():
    port = free_port()
    ports = dict.fromkeys(["WEBSOCKET_PORT", "FASTAPI_PORT"], str(port))
    async with phone_agent(RTVOICE_PUBLIC_URL=PUBLIC_URL, RTVOICE_TOKEN=TOKEN, **ports) as agent:
        agent.page, agent.url = f"http://127.0.0.1:{port}", f"ws://127.0.0.1:{port}/any/path"
        yield agent


@asynccontextmanager
async def streaming(agent, start, **options):
    async with connect(agent.url, **options) as socket:
        await (stream := Stream(socket, start)).begin()
        yield stream


async def close_code(socket):
    await asyncio.wait_for(socket.wait_closed(), 5)
    return socket.close_code


async def post_signed(agent, form, query=""):
    signature = RequestValidator(AUTH_TOKEN).compute_signature(f"{PUBLIC_URL}/twiml{query}", form)
    return await agent.ask("POST", f"/twiml{query}", data=form, headers={"X-Twilio-Signature": signature})


async def get_challenge_query(agent, form, query=""):
    [redirect] = ElementTree.fromstring(await (await post_signed(agent, form, query)).text())
    assert redirect.tag == "Redirect" and redirect.text.startswith(f"{PUBLIC_URL}/twiml?")
    return redirect.text.removeprefix(f"{PUBLIC_URL}/twiml")


async def get_stream_start(agent, form, query):
    twiml = ElementTree.fromstring(await (await post_signed(agent, form, query)).text())
    ticket = {parameter.get("name"): parameter.get("value") for parameter in twiml.iter("Parameter")}
    return {"streamSid": "MZ1", "callSid": form["CallSid"], "customParameters": ticket}


async def test_a_replay_of_any_request_of_a_call_opens_no_stream(public):
    query = await get_challenge_query(public, FORM)
    start = await get_stream_start(public, FORM, query)
    assert await get_stream_start(public, FORM, query) == start, "Twilio's retry gets the same ticket"
    async with streaming(public, start):
        await until(lambda: public.transports)
    await until(lambda: public.calls.end.called)

    assert (await post_signed(public, FORM, query)).status == 403
    challenge = (await get_challenge_query(public, FORM)).partition("=")[2]  # all that a replay of the first gets
    for token in (start["customParameters"]["token"], challenge):
        ticket = start["customParameters"] | {"token": token}
        async with streaming(public, start | {"customParameters": ticket}) as stream:
            assert await close_code(stream.socket) == 1008
    old_signature = {"X-Twilio-Signature": RequestValidator(AUTH_TOKEN).compute_signature(f"{PUBLIC_URL}/twiml", FORM)}
    assert (await public.ask("POST", f"/twiml?challenge={challenge}", data=FORM, headers=old_signature)).status == 403
    assert len(public.transports) == 1
    assert await ring(public.page, **SIGNED), "the replays did not reserve the line"


async def test_a_challenge_expires_and_is_bound_to_its_call(public, monkeypatch):
    query = await get_challenge_query(public, FORM)
    assert (await post_signed(public, FORM | {"CallSid": "CA2"}, query)).status == 403
    monkeypatch.setattr(tickets, "_GOOD_FOR_SECS", -1)
    assert (await post_signed(public, FORM, await get_challenge_query(public, FORM))).status == 403


def test_used_tickets_are_remembered_only_until_they_expire(monkeypatch):
    verifier, caller = tickets.GrantVerifier(TOKEN), CallerId("CA1")
    for now in range(0, 1000, 10):
        monkeypatch.setattr(tickets, "time", SimpleNamespace(time=lambda now=now: now))
        assert verifier.redeem_ticket("CA1", tickets.issue(caller, TOKEN)) == caller
    assert len(verifier._used) == 6


async def test_a_signed_call_is_streamed_to_the_public_address_without_any_secret(public):
    form = {**FORM, "CallerName": "Zoë <&>", "FromZip": ""}
    response = await post_signed(public, form, await get_challenge_query(public, form, "?line=sales%20desk"))
    text = await response.text()
    assert (response.status, response.content_type) == (200, "text/xml")
    assert ElementTree.fromstring(text).find("Connect/Stream").get("url") == "wss://bot.example/voice/"
    assert TOKEN not in text and AUTH_TOKEN not in text
    async with streaming(public, await ring(public.page, call_sid="CA1", **SIGNED)):
        await until(lambda: public.transports)
    assert public.transports[0].caller == CallerId("CA1", NUMBER, OWN_NUMBER)


async def test_on_a_call_that_was_placed_the_person_is_the_one_dialled(public):
    form = {**FORM, "Direction": "outbound-api"}
    text = await (await post_signed(public, form, await get_challenge_query(public, form))).text()
    assert ElementTree.fromstring(text).find(".//Parameter[@name='caller']").get("value") == OWN_NUMBER


async def test_with_a_public_url_only_its_signature_will_do(public, caplog):
    for wrong in ({}, {"token": TOKEN}, {**SIGNED, "auth_token": "another"}, {"auth_token": AUTH_TOKEN}):
        with pytest.raises(UserError, match=f"403.*TWILIO_AUTH_TOKEN.*{PUBLIC_URL}/twiml"):
            await ring(public.page, **wrong)
    assert caplog.text.count("a call was refused") == 1
    assert AUTH_TOKEN not in caplog.text


async def test_a_public_url_needs_the_auth_token(monkeypatch):
    monkeypatch.setenv("TWILIO_AUTH_TOKEN", " ")
    with pytest.raises(UserError, match="set TWILIO_AUTH_TOKEN"):
        async with phone_agent(RTVOICE_PUBLIC_URL=PUBLIC_URL):
            pass


async def test_without_a_public_url_the_usual_rules_guard_the_webhook(agent):
    for headers in ({"Origin": "https://other.example"}, {"X-Forwarded-For": "192.0.2.1"}, {"Host": "other.example"}):
        assert (await agent.ask("POST", "/twiml", data=FORM, headers=headers)).status == 403
    with pytest.raises(InvalidStatus, match="403"):
        await connect(agent.url, additional_headers={"X-Forwarded-For": "192.0.2.1"})
    async with phone_agent(SERVER_PUBLIC_HOST="bot.example", RTVOICE_TOKEN=TOKEN) as exposed:
        with pytest.raises(UserError, match="401"):
            await ring(exposed.page)
        assert (await ring(exposed.page, token=TOKEN))["customParameters"]


@pytest.mark.parametrize("body", [b"", b"\xff", b"From=1", b"CallSid=CA1&From=%00", b"CallSid=" + b"a" * 300])
async def test_a_bad_form_is_refused(agent, body):
    assert (await agent.ask("POST", "/twiml", data=body)).status == 400


async def test_a_foreign_page_is_refused_before_it_can_show_a_ticket(public):
    with pytest.raises(InvalidStatus, match="403"):
        await connect(public.url, origin="https://other.example")


async def test_a_stream_needs_its_own_unaltered_ticket(public, monkeypatch):
    start = await ring(public.page, **SIGNED)
    caller, ticket = CallerId(start["callSid"], NUMBER, OWN_NUMBER), start["customParameters"]
    with monkeypatch.context() as patch:
        patch.setattr(tickets, "_GOOD_FOR_SECS", -1)
        expired = tickets.issue(caller, TOKEN)
    renewed = {**expired, "token": f"{int(time.time()) + 60}.{expired['token'].partition('.')[2]}"}
    changes = [{"caller": "+12025550102"}, {"called": ""}, {"token": TOKEN}, {"token": "é.é"}]
    wrong = [{}, expired, renewed, tickets.issue(caller, "another key"), *(ticket | change for change in changes)]
    for change in [{"callSid": "CA2"}, *({"customParameters": each} for each in wrong)]:
        async with streaming(public, start | change) as stream:
            assert await close_code(stream.socket) == 1008
    assert not public.transports


async def test_a_silent_socket_holds_no_line_and_is_closed(agent, monkeypatch):
    monkeypatch.setattr(entrance, "_START_SECS", 0.3)
    async with connect(agent.url) as silent, streaming(agent, await ring(agent.page)):
        await until(lambda: agent.transports)
        assert await close_code(silent) == 1008


async def test_of_two_calls_that_ring_at_once_one_is_busy_and_the_line_frees_on_stop(agent):
    answers = await asyncio.gather(ring(agent.page), ring(agent.page), return_exceptions=True)
    assert sorted(type(answer).__name__ for answer in answers) == ["Busy", "dict"]
    start = next(answer for answer in answers if isinstance(answer, dict))
    async with streaming(agent, start) as stream:
        await until(lambda: agent.transports)
        with pytest.raises(Busy):
            await ring(agent.page)
        second_ticket = tickets.issue(CallerId("CA2"), key="")
        async with streaming(agent, start | {"callSid": "CA2", "customParameters": second_ticket}) as second:
            assert await close_code(second.socket) == 1013
        await stream.write(json.dumps({"event": "stop"}))
        assert await close_code(stream.socket) == 1000
    await ring(agent.page)


async def test_the_line_is_not_kept_for_a_stream_that_never_comes(agent, monkeypatch):
    monkeypatch.setattr(entrance, "_START_SECS", 0.05)
    await ring(agent.page)
    await asyncio.sleep(0.06)
    await ring(agent.page)


async def test_an_agent_that_is_not_ready_is_busy(agent):
    agent.ready = False
    with pytest.raises(Busy):
        await ring(agent.page)


async def test_bad_messages_do_not_end_the_call(agent):
    bad = [
        "[",
        b"\xff",
        '{"event": "media", "media": {"payload": "!"}}',
        '{"event": "dtmf", "dtmf": {"digit": "1\\n"}}',
    ]
    idle = ['{"event": "new"}', '{"event": "media"}', '{"event": "mark", "mark": {"name": "x"}}']
    async with streaming(agent, await ring(agent.page)) as stream:
        for message in [*bad, *idle, '{"event": "media", "media": {"payload": ""}}']:
            await stream.write(message)
        await stream.press("5")
        await until(lambda: agent.calls.receive_key.called)
    agent.calls.receive_key.assert_called_once_with("5")
    assert agent.calls.receive_junk.call_count == len(bad)


async def test_marks_that_come_back_after_a_clear_do_not_count_as_played(agent):
    async with streaming(agent, await ring(agent.page)) as stream:
        await until(lambda: agent.transports)
        link, played = agent.transports[0], []
        link.when_played(lambda: played.append("dropped"))
        link.clear()
        link.when_played(lambda: played.append("kept"))
        for message in [json.loads(await stream.socket.recv()) for _ in range(3)]:
            await stream.write(json.dumps(message))
        await until(lambda: played)
    assert played == ["kept"]


async def test_the_page_and_other_clients_are_told_that_this_is_a_phone_agent(agent):
    response = await agent.ask("POST", "/connect")
    assert response.status == 403 and "transport.type=websocket" in await response.text()
    async with connect(agent.url) as socket:
        await socket.send(b"\x22\x00")
        with pytest.raises(ConnectionClosed, match="answers only the phone"):
            await socket.recv()
