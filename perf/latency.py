"""Voice-to-voice latency of rtvoice beside Pipecat, over one continuing conversation of recorded turns.

Exits with 1 if a target is missed. The method is in docs/performance.md.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import random
import re
import sys
from dataclasses import asdict
from pathlib import Path

import jiwer
import numpy as np
from whisper_normalizer.english import EnglishTextNormalizer

from callers import TRANSPORTS, Dial, calling_by
from common.agents import PEER, RTVOICE, add_arguments, agent, chosen_agents
from common.chart import draw_chart
from common.recordings import Recording, conversation_turns, load_recordings
from common.report import print_table, verdict
from common.turns import AUDIBLE_GAP_SECS, STAGES, Turn, take_turn
from rtvoice.config.loading import load_config
from rtvoice.errors import UserError

Figures = dict[str, float]

P50, P90, WER = "Voice-to-voice p50, ms", "Voice-to-voice p90, ms", "Word error rate, %"
UTTERANCES = 30
TALKED_OVER = "Turns talked over"
_normalise = EnglishTextNormalizer()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--runs", type=int, default=3, help="the table gives the median of the runs")
    parser.add_argument("--utterances", type=int, default=UTTERANCES, help="a run, beside all turns with a pause")
    parser.add_argument("--no-pauses", action="store_true", help="leave out the turns with a pause, which are untimed")
    parser.add_argument(
        "--transport", action="append", default=[], choices=TRANSPORTS[1:], help="also measure this one"
    )
    parser.add_argument("--seed", type=int, default=1, help="picks the first run's utterances; each run adds 1")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every turn")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the latencies, as .svg or .png")
    arguments = parser.parse_args()
    recordings, prompt = load_recordings(arguments.folder), load_config().llm.system_prompt
    agents = chosen_agents(arguments)
    if arguments.transport and RTVOICE not in agents:
        raise UserError(f"--transport is compared with the WebSocket; add --only {RTVOICE}")
    agents |= {name: [*agents[RTVOICE], f"transport.type={name}"] for name in arguments.transport}
    runs: dict[str, list[list[Turn]]] = {name: [] for name in agents}
    for run in range(arguments.runs):
        script = choose(recordings, arguments.utterances, arguments.seed + run)
        script = [each for each in script if not (each.has_pause and arguments.no_pauses)]
        for name, settings in agents.items():
            with (
                calling_by(name if name in TRANSPORTS else "websocket") as (variables, dial),
                agent(name, settings, prompt, **variables) as url,
            ):
                runs[name].append(asyncio.run(converse(dial, url, script, f"{name} run {run + 1}")))
            if arguments.json:
                arguments.json.write_text(json.dumps(runs, default=asdict, indent=1))
    met = print_results(runs)
    print_waterfall(runs)
    if arguments.chart:
        draw_chart({name: [turn for turns in each for turn in turns] for name, each in runs.items()}, arguments.chart)
    sys.exit(0 if met else 1)


def choose(recordings: list[Recording], count: int, seed: int) -> list[Recording]:
    chance, (utterances, pauses) = random.Random(seed), conversation_turns(recordings)
    script = chance.sample(utterances, min(count, len(utterances))) + pauses
    chance.shuffle(script)
    return script


async def converse(dial: Dial, url: str, script: list[Recording], title: str) -> list[Turn]:
    turns = []
    async with dial(url.replace("ws", "http", 1), url) as caller:
        await asyncio.sleep(1)
        for number, recording in enumerate(script, start=1):
            turn = await take_turn(caller, recording)
            turns.append(turn)
            timing = "unanswered" if turn.latency_secs is None else f"{turn.latency_secs * 1000:.0f} ms"
            outcome = "talked over" if turn.talked_over else timing
            print(f"{title} {number}/{len(script)}: {outcome:>11}  {turn.transcript!r}", file=sys.stderr)
    return turns


def summarise(turns: list[Turn]) -> Figures:
    timed = [turn for turn in turns if turn.is_timed]
    latencies = [turn.millis for turn in timed] or [np.nan]
    pairs = [(_words(turn.reference), _words(turn.transcript)) for turn in turns if turn.reference]
    return {
        P50: np.percentile(latencies, 50),
        P90: np.percentile(latencies, 90),
        "Turns": len(turns),
        TALKED_OVER: sum(turn.talked_over for turn in turns),
        "Turns unanswered": sum(turn.latency_secs is None for turn in turns),
        "Replies with a gap": sum(turn.gap_secs > AUDIBLE_GAP_SECS for turn in timed),
        WER: 100 * jiwer.wer(*map(list, zip(*pairs, strict=True))) if pairs else np.nan,
    }


def _words(text: str) -> str:
    """Digit by digit, so that "715" and "7-1-5" are the same."""
    return " ".join(re.sub(r"(\d)", r" \1 ", _normalise(text)).split())


def print_results(runs: dict[str, list[list[Turn]]]) -> bool:
    figures = {name: [summarise(turns) for turns in each] for name, each in runs.items()}
    keys = next(iter(figures.values()))[0]
    medians = {name: {key: np.median([run[key] for run in each]) for key in keys} for name, each in figures.items()}
    rows, all_met = [], True
    for key in keys:
        form = ".1f" if key.endswith("%") else ".0f"
        cells = [
            f"{medians[name][key]:{form}} ({', '.join(f'{run[key]:{form}}' for run in each)})"
            for name, each in figures.items()
        ]
        met: dict[str, bool] = {}
        for name in runs:
            if judged := _judge(key, name, figures[name], medians):
                met[judged[0]] = met.get(judged[0], True) and judged[1]
        all_met = all_met and all(met.values())
        rows.append([key, *cells, "; ".join(map(verdict, met, met.values(), strict=True))])
    print_table(["Median (each run)", *runs, "Target"], rows)
    return all_met


def _judge(key: str, name: str, runs: list[Figures], medians: dict[str, Figures]) -> tuple[str, bool] | None:
    """The figure's target, if it has one that can be checked, and whether it is met."""
    ours, peer = medians[name], medians.get(PEER)
    if name == PEER:
        return None
    if key == "Turns unanswered":
        return "none in any run", not any(run[key] for run in runs)
    if name in TRANSPORTS:
        return ("the WebSocket's plus 60", ours[key] <= medians[RTVOICE][key] + 60) if key == P50 else None
    if key == TALKED_OVER:
        return "15% of all turns", ours[key] <= ours["Turns"] * 0.15
    if peer and key == P50:
        return "a third of the peer's", ours[key] <= peer[key] / 3
    if peer and key == P90:
        return "half of the peer's", ours[key] <= peer[key] / 2
    if peer and key == WER and not np.isnan(peer[key]):
        return "the peer's plus 2", ours[key] <= peer[key] + 2
    return None


def print_waterfall(runs: dict[str, list[list[Turn]]]) -> None:
    for name, each in runs.items():
        timed = [turn.stage_secs for turns in each for turn in turns if turn.stage_secs and not turn.has_pause]
        if not timed:  # the stages come as RTVI messages
            continue
        print(f"\n{name}: median ms of each stage, over {len(timed)} turns")
        elapsed = 0.0
        for stage in timed[0]:
            millis = 1000 * float(np.median([secs[stage] for secs in timed]))
            print(f"  {STAGES[stage]:<28}{millis:5.0f}  {' ' * round(elapsed / 25)}{'█' * round(millis / 25)}")
            elapsed += millis


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"latency: {error}")
