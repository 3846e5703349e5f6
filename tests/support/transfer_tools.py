"""A tool that must not be stopped halfway. Its files are in $TRANSFER_DIRECTORY."""

import os
import subprocess
from pathlib import Path

_SCRIPT = "echo $$ > pid; touch debit; until [ -e release ]; do sleep 0.02; done; touch credit"


def transfer() -> None:
    """Write `debit`, wait for the file `release`, then write `credit` and `receipt`."""
    directory = Path(os.environ["TRANSFER_DIRECTORY"])
    subprocess.run(["sh", "-c", _SCRIPT], cwd=directory, check=True)
    (directory / "receipt").touch()
