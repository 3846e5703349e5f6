"""The command line. Each command imports what it needs, so that --help and `config` start at once."""

from __future__ import annotations

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rtvoice import __version__
from rtvoice.errors import UserError
from rtvoice.logs import configure_logging, drop_duplicate_records, install_exception_hooks

if TYPE_CHECKING:
    from rtvoice.config.schema import Config


def main(argv: Sequence[str] | None = None) -> None:
    install_exception_hooks()
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    from rtvoice.config.files import read_dotenv

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may not know the caller's script
    try:
        read_dotenv()
        arguments.command(arguments)
    except UserError as error:
        sys.exit(f"rtvoice: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _load(arguments: argparse.Namespace) -> Config:
    from rtvoice.config.loading import load_config

    return load_config(arguments.config or os.environ.get("SERVER_CONFIG_PATH") or "default", arguments.set)


def _start(arguments: argparse.Namespace) -> None:
    from rtvoice.runtime import run

    config = _load(arguments)
    config.server.trace_file = arguments.trace or config.server.trace_file
    run(config)


def _fleet(arguments: argparse.Namespace) -> None:
    from rtvoice.fleet.command import run_fleet

    run_fleet(_load(arguments), arguments.address)


def _call(arguments: argparse.Namespace) -> None:
    from rtvoice.client.session import Session
    from rtvoice.runtime import running_privately
    from rtvoice.tasks import first_to_finish, run_until_signalled
    from rtvoice.wire.transport import NEW_CONVERSATION

    if arguments.conversation is not None and not arguments.url:
        raise UserError("--conversation resumes a conversation on a running agent; give that agent's --url too")
    _log_as_caller(config := _load(arguments))
    session = Session(arguments.inputs, config, arguments.out)

    async def call_own_agent() -> None:
        async with running_privately(config) as runtime:
            await first_to_finish(session.run(runtime.websocket_url), runtime.watch())

    conversation_id = arguments.conversation or NEW_CONVERSATION
    number = run_until_signalled(session.run(arguments.url, conversation_id) if arguments.url else call_own_agent())
    if arguments.inputs or number != signal.SIGINT:  # Ctrl-C is how a call from the microphone ends
        _exit_if_signalled(number)


def _eval(arguments: argparse.Namespace) -> None:
    from rtvoice.evaluation.suite import Suite
    from rtvoice.tasks import run_until_signalled

    if arguments.url and (arguments.config or arguments.set):
        raise UserError("--config and --set are for an agent that eval starts itself; leave them out with --url")
    with drop_duplicate_records("rtvoice.config.loading"):  # each scenario loads its agent's config
        _log_as_caller(_load(arguments))
        suite = Suite(arguments.scenarios, arguments.config, arguments.set, arguments.url)
    _exit_if_signalled(run_until_signalled(suite.run(arguments.out)))
    sys.exit(0 if suite.passed else 1)


def _exit_if_signalled(number: signal.Signals | None) -> None:
    if number:
        sys.exit(128 + number)  # as a shell reports it


def _log_as_caller(config: Config) -> None:
    configure_logging(config.server)
    logging.getLogger("rtvoice.observers").setLevel(logging.ERROR)  # the caller prints these itself
    logging.getLogger("rtvoice.telemetry").setLevel(logging.WARNING)


def _config(arguments: argparse.Namespace) -> None:
    from rtvoice.config.import_paths import check_import_paths
    from rtvoice.config.loading import describe_config

    check_import_paths(config := _load(arguments))
    print(describe_config(config), end="")


class _AddInput(argparse.Action):
    """Collects --say and --text in one list, in the order given."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        namespace.inputs = [*namespace.inputs, *((self.dest, value) for value in values)]


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="rtvoice", description="A real-time voice agent.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    source: dict[str, Any] = {"metavar": "FILE|PRESET", "help": "a YAML file or a preset (default: default)"}

    def command(name: str, run: object, description: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=description, description=description)
        added.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change one setting")
        added.set_defaults(command=run)
        return added

    start = command("start", _start, "Run the agent.")
    start.add_argument("--config", **source)
    start.add_argument("--trace", metavar="FILE", help="write a trace that Perfetto opens")
    fleet = command("fleet", _fleet, "Serve many calls at once, on Ray.")
    fleet.add_argument("--config", **source)
    fleet.add_argument("--address", metavar="HOST:PORT|auto", help="a Ray cluster to join (default: start a local one)")
    call = command("call", _call, "Talk to an agent, from files, text or the microphone.")
    call.usage = "%(prog)s [options] [AUDIO | --say TEXT | --text TEXT]..."
    call.add_argument("rest", nargs=argparse.REMAINDER, metavar="AUDIO", help="a recording to play as one turn")
    call.add_argument("--say", nargs=1, action=_AddInput, metavar="TEXT", help="synthesise a turn and speak it")
    call.add_argument("--text", nargs=1, action=_AddInput, metavar="TEXT", help="type a turn")
    call.add_argument("--out", type=Path, metavar="FILE", help="save what was heard")
    call.add_argument("--conversation", metavar="ID", help="resume the one that an earlier call to --url printed")
    call.set_defaults(inputs=[])
    evaluate = command("eval", _eval, "Play scenarios to an agent, and check what it does.")
    evaluate.add_argument(
        "scenarios", nargs="+", type=Path, metavar="SCENARIO", help="a YAML file, or a folder of them"
    )
    evaluate.add_argument("--out", type=Path, default="eval_results", metavar="FOLDER", help="default: %(default)s")
    for caller in (call, evaluate):
        caller.add_argument("--url", help="the agent's WebSocket (default: start an agent)")
        caller.add_argument("--config", **source)
    check = command("config", _config, "Check settings and print them.")
    check.add_argument("--config", help=argparse.SUPPRESS)  # as the other commands spell it
    check.add_argument("config", nargs="?", default=argparse.SUPPRESS, **source)
    arguments = parser.parse_args(argv)
    while rest := getattr(arguments, "rest", None):  # a file at a time, to keep its place among the options
        arguments.inputs = [*arguments.inputs, ("audio", rest[0])]
        call.parse_args(rest[1:], arguments)
    return arguments
