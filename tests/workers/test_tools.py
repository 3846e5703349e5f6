import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer, unused_port

from rtvoice import messages as m
from rtvoice.config.loading import load_config
from rtvoice.errors import UserError
from rtvoice.tools import weather
from rtvoice.tools.results import is_not_run
from rtvoice.workers.tools.stage import ToolsStage

SUPPORT = Path(__file__).parents[1] / "support"
PATIENT = "llm.function_call_timeout_secs=60"  # a call may have to start the server


def tools(*settings):
    return ToolsStage(load_config("default", [f"tools.folder={SUPPORT}", *settings]))


def specs(stage):
    return {spec.name: spec for spec in next(stage.run(m.ListTools(1))).tools}


def run(stage, name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    (result,) = filter(None, stage.run(m.RunTool(1, m.ToolCall(name, text), [])))
    return result


@pytest.fixture
def stage(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tools("tools.functions=[sample_tools]", PATIENT)


def test_the_schema_comes_from_the_signature_and_the_docstring(stage):
    found = specs(stage)
    assert list(found) == ["quote", "remember", "misbehave"]
    quote = found["quote"]
    assert (quote.description, quote.read_only, quote.holding_line) == ("Price an order.", True, "Hold on.")
    assert quote.parameters["required"] == ["count"]
    assert quote.parameters["properties"]["count"] == {"description": "How many.", "type": "integer"}
    assert quote.parameters["properties"]["size"]["enum"] == ["small", "large"]
    assert list(found["remember"].parameters["properties"]) == ["word"] and not found["remember"].read_only


def test_arguments_are_converted_and_state_is_kept(stage):
    result = run(stage, "quote", {"count": "3", "json": "2030-01-02"})
    assert json.loads(result.text) == {"price": 6, "size": "small", "day": "2030-01-02"}
    assert [run(stage, "remember", {"word": word}).text for word in ("é", 5)] == ['["é"]', '["é","5"]']


@pytest.mark.parametrize(
    "name, arguments, cause",
    [
        ("fly", {}, "no tool called 'fly'; the tools are quote"),
        ("quote", '{"count": ', "JSON object"),
        ("quote", {"count": "many"}, "bad arguments (count:"),
        ("quote", {"count": 1, "colour": 2}, "bad arguments (colour:"),
        ("misbehave", {"how": "badly"}, "KeyError"),
        ("misbehave", {"how": "exit"}, "SystemExit"),
    ],
)
def test_a_fault_comes_back_as_a_result_and_the_next_call_works(stage, name, arguments, cause):
    assert cause in json.loads(run(stage, name, arguments).text)["error"]
    assert "price" in run(stage, "quote", {"count": 1}).text


@pytest.mark.parametrize(
    "name, arguments, expected",
    [
        ("fly", {}, True),
        ("quote", '{"count": ', True),
        ("quote", {"count": "many"}, True),
        ("quote", {"count": 1}, False),
        ("misbehave", {"how": "not run: "}, False),
    ],
)
def test_a_result_tells_whether_the_tool_ran(stage, name, arguments, expected):
    assert is_not_run(run(stage, name, arguments).text) == expected


def test_a_long_result_is_cut(stage):
    assert run(stage, "misbehave", {"how": "flood"}).text == "x" * 2000 + "... (cut short)"


@pytest.mark.parametrize(
    "setting, message",
    [
        ("tools.functions=[nowhere]", "cannot load nowhere"),
        ("tools.functions=['sample_tools:_private']", "_private has a parameter"),
        ("tools.functions=['sys:path']", "neither a function"),
        ("tools.mcp_servers=[{command: [no-such-program]}]", "MCP server no-such-program"),
    ],
)
def test_a_tool_that_cannot_load_is_named(setting, message):
    with pytest.raises(UserError, match=message):
        tools(setting)


def test_the_built_in_tools():
    assert list(specs(tools("llm.enable_tool_calling=true"))) == ["get_time", "set_speaking_speed", "end_call"]
    stage = tools("llm.enable_tool_calling=true", "tts.voices=[other]")
    assert specs(stage)["set_voice"].parameters["properties"]["voice"]["enum"][1:] == ["other"]
    assert str(datetime.now().year) in run(stage, "get_time", {}).text
    assert run(stage, "set_speaking_speed", {"speed": 1.5}).effects == m.Effects(speed=1.5)
    assert run(stage, "set_speaking_speed", {"speed": 9}).effects == m.Effects()
    assert run(stage, "set_voice", {"voice": "other"}).effects == m.Effects(voice="other")
    assert "the voices are" in run(stage, "set_voice", {"voice": "/etc"}).text
    assert run(stage, "end_call", {}).effects.hang_up


def test_mcp_servers_are_not_started_without_tool_calling():
    settings = ["server.evaluation=true", "llm.enable_tool_calling=false"]
    assert specs(tools("tools.mcp_servers=[{command: [no-such-program]}]", *settings)) == {}


def test_an_mcp_server():
    stage = tools(f"tools.mcp_servers=[{{command: ['{sys.executable}', mcp_server.py]}}]", PATIENT)
    assert (specs(stage)["divide"].description, specs(stage)["divide"].read_only) == ("Divide two numbers.", True)
    assert run(stage, "divide", {"a": 6, "b": 4}).text == "1.5"
    assert "error" in json.loads(run(stage, "divide", {"a": 6, "b": 0}).text)
    assert "outcome unknown" in run(stage, "crash", {}).text
    assert run(stage, "divide", {"a": 6, "b": 3}).text == "2.0"


@contextmanager
def mcp_server_on(port):
    with subprocess.Popen([sys.executable, SUPPORT / "mcp_server.py", str(port)]) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield
        finally:
            server.kill()


def test_an_mcp_server_at_a_url_is_used_again_once_it_is_back():
    port, sum_ = unused_port(), {"a": 6, "b": 4}
    with mcp_server_on(port):
        stage = tools(f"tools.mcp_servers=[{{url: 'http://127.0.0.1:{port}/mcp?key=hidden'}}]", PATIENT)
        assert run(stage, "divide", sum_).text == "1.5"
    lost, absent = (run(stage, "divide", sum_).text for _ in range(2))
    assert "call it again" in lost and "cannot use the MCP server" in absent and "hidden" not in absent
    with mcp_server_on(port):
        assert run(stage, "divide", sum_).text == "1.5"


async def test_the_weather_example_against_a_stand_in(monkeypatch):
    async def answer(request):
        if request.path == "/places":
            place = {"name": "Oslo", "latitude": 59.9, "longitude": 10.7}
            return web.json_response({"results": [place]} if request.query["name"] == "oslo" else {})
        return web.json_response(
            {"current": dict.fromkeys(request.query["current"].split(","), request.query["latitude"])}
        )

    app = web.Application()
    app.add_routes([web.get("/{any}", answer)])
    async with TestServer(app) as server:
        monkeypatch.setattr(weather, "PLACES_URL", str(server.make_url("/places")))
        monkeypatch.setattr(weather, "FORECAST_URL", str(server.make_url("/forecast")))
        assert (await weather.get_weather("oslo"))["temperature_celsius"] == "59.9"
        with pytest.raises(LookupError, match="no place called atlantis"):
            await weather.get_weather("atlantis")
