"""What a stopped fleet tells `call.on_end`, and what it leaves in Ray's logs."""

import asyncio
import json

from rtvoice.client.caller import dial
from tests.fleet import plugins
from tests.support.agents import ask
from tests.support.fleets import fleet, options, until
from tests.support.listeners import TOKEN

CALLER_TEXT = "my PIN is 4711-0815"
SECRETS = {"RTVOICE_TOKEN": TOKEN, "TWILIO_AUTH_TOKEN": "twilio-secret-value", "OPENAI_API_KEY": "sk-secret-value"}


async def test_sigterm_drains_the_tool_reports_shutdown_and_leaves_no_caller_text_in_logs(tmp_path, ray_folder):
    settings = ["fleet.min_replicas=1", "fleet.max_replicas=1", *plugins.SETTINGS]
    end_reasons = ray_folder / "end_reasons"
    with fleet(*options(*settings), **SECRETS) as running:
        url = f"{running.url}/?token={TOKEN}"
        async with dial(url) as caller:
            await ask(caller, f"call print_text {json.dumps({'text': CALLER_TEXT})}")
            await caller.connection.socket.close(1001)  # as a browser does when its tab is closed
        await until(lambda: end_reasons.exists() and end_reasons.read_text())
        async with dial(url) as caller:
            await caller.send("send-text", {"content": f"call transfer {json.dumps({'directory': str(tmp_path)})}"})
            await until((tmp_path / "debit").exists)
            running.process.terminate()
            await asyncio.wait_for(caller.connection.socket.wait_closed(), 30)
        (tmp_path / "release").touch()
        assert running.process.wait(90) == 0
        gateway_output = running.log
    ray_logs = b"".join(path.read_bytes() for path in ray_folder.rglob("*") if path.is_file()).decode(errors="replace")
    leaked = [text for text in (CALLER_TEXT, *SECRETS.values()) if text in ray_logs or text in gateway_output]
    assert (end_reasons.read_text().split(), leaked) == (["caller", "shutdown"], [])
    assert (tmp_path / "credit").exists()
    for output in (ray_logs, gateway_output):
        assert "print_text raised ValueError" in output and "turn answered" in output
