"""A `call.on_end` hook that fails loses no transcript."""

import re
import stat
import subprocess
import sys
import threading
from pathlib import Path
from types import ModuleType

import msgspec
import pytest

from rtvoice import messages as m
from rtvoice.config.loading import load_config
from rtvoice.workers import hook
from rtvoice.workers.hook import HookStage

ROOT = Path(__file__).parents[2]
CALL = m.EndedCall("CA1", "+12025550101", "", 3.0, "caller", [{"role": "user", "content": "My PIN is zèbre."}])


@pytest.fixture
def create_stage(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "test_hooks", module := ModuleType("test_hooks"))

    def create_with_hook(function):
        module.on_end = function
        return HookStage(load_config("default", ["call.on_end=test_hooks:on_end"]))

    return create_with_hook


def run_hook(stage):
    list(stage.run(m.RunHook(1, CALL)))
    assert list(stage.run(m.AwaitHooks(2))) == [m.HooksDone(2)]


def raise_transcript(call):
    raise ValueError(call.transcript)


def read_saved_call(directory):
    (path,) = directory.rglob("*.json")
    return path, msgspec.json.decode(path.read_bytes(), type=m.EndedCall)


def test_a_hook_that_returns_leaves_no_file(create_stage, tmp_path):
    calls = []
    run_hook(create_stage(calls.append))
    assert calls == [CALL] and not list(tmp_path.rglob("*.json"))


def test_a_hook_that_raises_leaves_a_private_file_that_the_documented_script_replays(create_stage, tmp_path, caplog):
    run_hook(create_stage(raise_transcript))
    path, saved_call = read_saved_call(tmp_path)
    assert saved_call == CALL
    assert (stat.S_IMODE(path.stat().st_mode), stat.S_IMODE(path.parent.stat().st_mode)) == (0o600, 0o700)
    assert f"saved in {path}" in caplog.text and "zèbre" not in caplog.text and CALL.caller_number not in caplog.text

    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/faults.md").read_text(), re.DOTALL)
    (tmp_path / "replay.py").write_text(script)
    (tmp_path / "hooks.py").write_bytes((ROOT / "examples/phone/hooks.py").read_bytes())
    subprocess.run([sys.executable, "replay.py", path], cwd=tmp_path, check=True)
    assert msgspec.json.decode((tmp_path / "calls.jsonl").read_bytes(), type=m.EndedCall) == CALL
    assert not path.exists()


def test_a_hook_that_hangs_at_shutdown_has_its_file_logged(create_stage, tmp_path, caplog, monkeypatch):
    released = threading.Event()

    def release_hook(record):
        released.set()
        return True

    monkeypatch.setattr(hook, "_SLOW_HOOK_SECS", 0)
    stage = create_stage(lambda call: released.wait(30))
    list(stage.run(m.RunHook(1, CALL)))
    path, saved_call = read_saved_call(tmp_path)
    create_stage(print)
    assert saved_call == CALL and not caplog.text, "to another agent, the file of a running hook is no leftover"
    monkeypatch.setattr(hook.log, "filters", [release_hook])
    list(stage.run(m.AwaitHooks(2)))
    assert f"the call stays in {path}" in caplog.text


def test_the_replacement_of_a_killed_worker_logs_the_file(create_stage, tmp_path, caplog):
    (tmp_path / "test_hooks.py").write_text("import os\n\ndef on_end(call):\n    os._exit(3)\n")
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
from rtvoice.config.loading import load_config
from rtvoice.messages import AwaitHooks, EndedCall, RunHook
from rtvoice.workers.hook import HookStage
stage = HookStage(load_config("default", ["call.on_end=test_hooks:on_end"]))
list(stage.run(RunHook(1, {CALL!r})))
list(stage.run(AwaitHooks(2)))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 3
    create_stage(print)
    path, saved_call = read_saved_call(tmp_path)
    assert saved_call == CALL and f"1 saved call(s); the latest is {path}" in caplog.text


def test_the_hook_runs_even_if_the_call_cannot_be_saved(create_stage, tmp_path, caplog):
    (tmp_path / "state").write_text("not a directory")
    calls = []
    run_hook(create_stage(calls.append))
    assert calls == [CALL] and "set XDG_STATE_HOME" in caplog.text
