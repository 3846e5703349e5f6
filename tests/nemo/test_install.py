import shlex
import subprocess
from pathlib import Path

import pytest

from rtvoice.config.needs import install_command

CONSTRAINTS = Path(__file__).parents[2] / "constraints-nemo.txt"


@pytest.mark.parametrize(
    ("extra", "package"), [("nemo", "nv-one-logger-core"), ("nemo-tts", "pynini"), ("kokoro", "misaki")]
)
def test_the_printed_command_resolves_packages_that_exclude_this_python(extra, package, tmp_path):
    options = ["--dry-run", "--constraints", CONSTRAINTS, "--reinstall-package", package]
    command = [*shlex.split(install_command(extra)), *options]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    assert f" + {package}==" in result.stderr
