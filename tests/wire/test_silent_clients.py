"""A client that connects and sends nothing must not hold the line."""

import asyncio

import aiohttp
import pytest

from perf.callers import twilio, webrtc
from rtvoice.client.caller import dial
from rtvoice.client.opening import open_socket
from tests.support.agents import scripted_agent
from tests.support.listeners import until


@pytest.fixture
def connect_silently(simulate):
    def connect(*settings):
        sim = simulate(*settings)
        sim.call.end()
        sim.sending_audio = False
        sim.connect(shake_hands=False)
        return sim

    return connect


def test_by_default_a_client_that_sends_nothing_valid_is_dropped_after_20_s(connect_silently):
    sim = connect_silently()
    sim.expects_fault = True
    sim.call.receive_junk("not a frame")
    sim.clock.advance(19)
    assert sim.client.closed_at is None
    sim.clock.advance(2)
    assert sim.client.closed_at and sim.client.ending == "idle"
    assert "no audio and no message within 20 s" in sim.client.data("error")[-1]["error"]


@pytest.mark.parametrize(
    "send_input",
    [
        lambda sim: sim.send("client-ready", {"version": "2.1.0"}),
        lambda sim: sim.call.receive_audio(bytes(2), 16000, 1),
    ],
    ids=["message", "audio"],
)
def test_a_client_that_has_sent_input_may_stay_silent(connect_silently, send_input):
    sim = connect_silently()
    sim.clock.advance(16)
    send_input(sim)
    sim.clock.advance(3600)
    assert sim.client.closed_at is None


def test_the_idle_timeout_runs_from_the_start_of_the_call(connect_silently):
    sim = connect_silently("idle.timeout_secs=2", "idle.prompts=0", "idle.goodbye=Goodbye.")
    sim.clock.advance(3.5)
    assert sim.heard() == "Goodbye." and sim.client.closed_at and sim.client.ending == "idle"


async def test_a_silent_websocket_or_webrtc_client_frees_the_line(monkeypatch):
    async with scripted_agent("transport.type=webrtc") as runtime:
        with monkeypatch.context() as patch:
            patch.setattr("rtvoice.call._FIRST_INPUT_TIMEOUT_SECS", 0.05)
            patch.setattr("rtvoice.wire.transports.webrtc.link._GOODBYE_SECS", 30)  # until the client has read it
            socket = await open_socket(runtime.websocket_url)
            await asyncio.wait_for(socket.wait_closed(), 30)
            assert socket.close_code == 1000
            peer = webrtc.PeerConnection()
            async with aiohttp.request("POST", f"{runtime.page_url}/api/offer", json=await peer.offer()) as response:
                await peer.accept(await response.json())
            await until(lambda: peer.ending == "hung-up", 30)
            await peer.close()
        async with dial(runtime.websocket_url, simulate_microphone=False) as caller:
            assert await caller.control("reset")


async def test_a_silent_phone_stream_frees_the_line(monkeypatch):
    monkeypatch.setattr("rtvoice.call._FIRST_INPUT_TIMEOUT_SECS", 0.05)
    async with scripted_agent("transport.type=twilio") as runtime:
        start = await twilio.ring(runtime.page_url)
        socket = await open_socket(runtime.websocket_url)
        await twilio.Stream(socket, start).begin()
        await asyncio.wait_for(socket.wait_closed(), 30)
        assert socket.close_code == 1000 and await twilio.ring(runtime.page_url)
