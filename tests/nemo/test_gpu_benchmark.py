import re
import subprocess
import sys


def test_the_script_runs_every_stage_on_the_cpu():
    command = [sys.executable, "perf/gpu.py", "--device=cpu", "--tiny", "--voice=fastpitch", "--secs=0"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    assert re.findall(r"^\| (\w+) .*(?: [\d.]+ +\|){4}$", result.stdout, re.MULTILINE) == ["stt", "diar", "llm", "tts"]
