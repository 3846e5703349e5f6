"""What a fleet adds to the latency, and what a call on it costs in memory and cores.

`latency` exits with 1 if the fleet adds 20 ms or more to the p50 of spoken turns.
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import random
import sys
import time
from collections.abc import Awaitable
from pathlib import Path

import numpy as np
import psutil

from common import turns
from common.recordings import Recording, conversation_turns, load_recordings
from common.report import print_table, verdict
from common.scripted import RTVOICE, SCRIPTED, Running, as_options, started, tone
from common.servers import cpu_secs
from rtvoice.audio import MIC_RATE
from rtvoice.client.caller import dial
from rtvoice.client.lines import Spoken, take_turn
from rtvoice.stages.vad import WINDOW

_TARGET_MS = 20
_IDLE_SECS = 10


async def time_turns(url: str, count: int) -> dict[str, list[float]]:
    millis: dict[str, list[float]] = {"Spoken": [], "Typed": []}
    phases = random.Random(0)
    async with dial(url) as caller:
        for index in range(count):
            # Or every turn would end at the same place in the VAD's window, which can hide or add up to 32 ms.
            audio = np.pad(tone(0.2), (phases.randrange(WINDOW), 0))
            lines = {"Spoken": Spoken(audio, len(audio) / MIC_RATE), **({} if index % 4 else {"Typed": "Hello."})}
            for kind, line in lines.items():
                millis[kind].append(1000 * (await take_turn(caller, line, quiet_secs=0.05) or turns.UNANSWERED_SECS))
    return millis


def latency(arguments: argparse.Namespace) -> None:
    """One after the other, so that Ray's idle processes weigh on the fleet alone."""
    settings = as_options([*SCRIPTED, "stt.options.text=Hello. <EOU>", "fleet.max_replicas=2"])
    millis = {}
    for command in ("start", "fleet"):
        with started(*settings, program=(RTVOICE, command)) as running:
            millis[command] = asyncio.run(time_turns(running.url, arguments.turns))
    rows, added = [], {}
    for kind, rank in itertools.product(millis["start"], (50, 95)):
        alone, in_fleet = (np.percentile(each[kind], rank) for each in millis.values())
        added[kind, rank] = in_fleet - alone
        name = f"{kind}, p{rank} of {len(millis['start'][kind])}"
        rows.append([name, f"{alone:.1f}", f"{in_fleet:.1f}", f"{added[kind, rank]:+.1f}"])
    print_table(["Turns, ms", "One agent", "Fleet", "Added"], rows)
    print(verdict(f"\nUnder {_TARGET_MS} ms added to the spoken p50", met := added["Spoken", 50] < _TARGET_MS))
    sys.exit(0 if met else 1)


def parts(running: Running) -> dict[str, list[psutil.Process]]:
    gateway, *rest = running.family()
    fronts = [each for each in rest if "rtvoice.fleet.child" in each.cmdline()]
    runtimes = [*fronts, *(worker for front in fronts for worker in front.children(recursive=True))]
    relays = [front.parent() for front in fronts]
    ray = [each for each in rest if each not in (*runtimes, *relays)]
    return {"Runtimes": runtimes, "Their replicas": relays, "Gateway": [gateway], "Ray": ray}


async def cost_of[T](running: Running, work: Awaitable[T]) -> tuple[dict[str, str], T]:
    """Each part's memory at the end, as PSS, which counts a shared page once, and its mean use of cores."""
    groups = parts(running)

    def used() -> dict[str, float]:
        return {name: cpu_secs(group) for name, group in groups.items()}

    before, began = used(), time.monotonic()
    outcome = await work
    after, secs = used(), time.monotonic() - began
    pss = {name: sum(each.memory_full_info().pss for each in group) for name, group in groups.items()}
    return {name: f"{pss[name] / 1e6:.0f} MB, {(after[name] - before[name]) / secs:.2f}" for name in groups}, outcome


async def converse(url: str, recordings: list[Recording], secs: float) -> list[float]:
    taken, deadline = [], time.monotonic() + secs
    async with dial(url) as caller:
        for recording in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.cycle(recordings)):
            taken.append(await turns.take_turn(caller, recording))
    return [turn.millis for turn in taken if turn.is_timed]


async def cost_rows(running: Running, recordings: list[Recording], most: int, secs: float) -> list[list[str]]:
    idle, _ = await cost_of(running, asyncio.sleep(_IDLE_SECS))
    rows = [["0", *idle.values(), ""]]
    for count in sorted({1, most}):
        talks = (converse(running.url, recordings[index::most], secs) for index in range(count))
        cost, timed = await cost_of(running, asyncio.gather(*talks))
        millis = np.concatenate(timed)
        rows.append([str(count), *cost.values(), f"{np.median(millis):.0f} ms of {len(millis)} turns"])
    return rows


def sizing(arguments: argparse.Namespace) -> None:
    recordings, _ = conversation_turns(load_recordings(arguments.folder))
    random.Random(0).shuffle(recordings)
    counts = [f"fleet.{bound}_replicas={arguments.calls}" for bound in ("min", "max")]
    settings = as_options([*counts, "fleet.cpus=0", *arguments.set])
    with started(f"--config={arguments.config}", *settings, program=(RTVOICE, "fleet")) as running:
        rows = asyncio.run(cost_rows(running, recordings, arguments.calls, arguments.secs))
        print(f"Memory and cores, with {arguments.calls} replicas")
        print_table(["Calls", *parts(running), "Voice-to-voice p50"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("latency", help="beside one agent, on instant scripted backends")
    timing.add_argument("--turns", type=int, default=80)
    timing.set_defaults(run=latency)
    costs = commands.add_parser("sizing", help="on real models, in conversation")
    costs.add_argument("folder", type=Path, help="recordings of callers")
    costs.add_argument("--calls", type=int, default=2, help="how many at once")
    costs.add_argument("--secs", type=float, default=60, help="the length of each")
    costs.add_argument("--config", default="default")
    costs.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    costs.set_defaults(run=sizing)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
