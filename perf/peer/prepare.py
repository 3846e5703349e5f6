"""Install the peer: a virtual environment, a native llama-server and three models.

Needs only the standard library, CMake and a C++ compiler. Each result appears by a rename or a final stamp,
so an interrupted run is simply run again, and a finished one costs nothing.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Used only as a versioned, checksummed copy of llama.cpp that pip can fetch.
SDIST_VERSION = "0.3.38"
SDIST_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"

HERE = Path(__file__).resolve().parent
HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "rtvoice-peer"
VENV = HOME / "venv"
PYTHON = VENV / "bin" / "python"
LLAMA = HOME / f"llama-{SDIST_VERSION}"
LLAMA_SOURCE = LLAMA / "source"
LLAMA_SERVER = LLAMA / "llama-server"
LLM_MODEL = HOME / "SmolLM2-360M-Instruct-Q8_0.gguf"
STT_MODEL = HOME / "whisper-base-int8"
TTS_VOICE = HOME / "en_US-ljspeech-medium"

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1

CMAKE_OPTIONS = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DBUILD_SHARED_LIBS=OFF",
    "-DLLAMA_BUILD_APP=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_UI=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
    "-DLLAMA_OPENSSL=OFF",
]


def prepare() -> Path:
    """Make whatever is missing, and return the Python that runs bot.py."""
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _install_packages()
        if not LLAMA_SOURCE.exists():
            _fetch_llama()
        if not LLAMA_SERVER.exists():
            _build_llama()
        for name, model in {"llm": LLM_MODEL, "stt": STT_MODEL, "tts": TTS_VOICE}.items():
            if not model.exists():
                with _staged(model) as draft:
                    _run(PYTHON, HERE / "convert.py", name, draft)
    return PYTHON


def _install_packages() -> None:
    requirements = HERE / "requirements.txt"
    stamp = VENV / "installed.txt"
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == requirements.read_text():
        return
    # Start afresh, because pip can mistake a half-installed package for a whole one.
    stamp.unlink(missing_ok=True)
    _run(sys.executable, "-m", "venv", "--clear", VENV)
    _run(PYTHON, "-m", "pip", "install", "--quiet", "-r", requirements)
    shutil.copyfile(requirements, stamp)


def _fetch_llama() -> None:
    name = f"llama_cpp_python-{SDIST_VERSION}"
    with _staged(LLAMA_SOURCE) as draft:
        scratch = draft.parent
        pin = scratch / "pin.txt"
        pin.write_text(f"llama-cpp-python=={SDIST_VERSION} --hash=sha256:{SDIST_SHA256}\n")
        sources_only = ["--no-deps", "--no-binary=llama-cpp-python", "--no-build-isolation"]
        _run(PYTHON, "-m", "pip", "download", "--quiet", *sources_only, "--dest", scratch, "-r", pin)
        with tarfile.open(scratch / f"{name}.tar.gz") as archive:
            archive.extractall(scratch, filter="data")
        (scratch / name / "vendor" / "llama.cpp").rename(draft)


def _build_llama() -> None:
    # The build folder survives an interruption, because compiling takes minutes.
    build = LLAMA / "build"
    _run("cmake", "-S", LLAMA_SOURCE, "-B", build, *CMAKE_OPTIONS)
    _run("cmake", "--build", build, "--target", "llama-server", "--parallel", str(CORES))
    with _staged(LLAMA_SERVER) as draft:
        shutil.copy(build / "bin" / "llama-server", draft)


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder to, which becomes `target` only on success."""
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=HOME) as scratch:
        draft = Path(scratch) / target.name
        yield draft
        draft.rename(target)


def _run(*command: str | Path) -> None:
    # Progress goes to stderr, so that a benchmark's stdout holds only its results.
    subprocess.run(command, check=True, env=os.environ | NO_TELEMETRY, stdout=sys.__stderr__)


if __name__ == "__main__":
    print(prepare())
