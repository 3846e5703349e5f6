"""Plays one scenario to an agent. All of it goes through the socket, so any compatible bot will do."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rtvoice.audio import MIC_RATE, Pcm, to_wave
from rtvoice.client.caller import Caller, Refused, dial
from rtvoice.client.connection import HungUp
from rtvoice.client.lines import ANSWER_SECS, Line, hear_greeting, take_turn
from rtvoice.client.transcript import Transcript
from rtvoice.errors import UserError
from rtvoice.evaluation.control_client import (
    Snapshot,
    check_set_up_persisted,
    get_conversation_id,
    read_snapshot,
    set_up_scenario,
)
from rtvoice.evaluation.scenario import Persona, Scenario
from rtvoice.resampler import Resampler


@dataclass
class Outcome:
    """It is filled in as the scenario goes, so that one which breaks off keeps what there is."""

    started: float = field(default_factory=time.monotonic)
    caller: Caller | None = None
    latencies_secs: list[float] = field(default_factory=list)
    turn_count: int = 0  # the caller's turns that reached the agent
    faults: list[str] = field(default_factory=list)
    context: list[dict[str, Any]] | None = None
    summary: dict[str, Any] = field(default_factory=dict)

    @property
    def said(self) -> list[str]:
        """The agent's replies."""
        replies: list[str] = []
        for event in self.caller.events if self.caller else ():
            if event.type == "bot-started-speaking":
                replies.append("")
            elif event.type == "bot-tts-text" and isinstance(event.data, dict):
                replies = replies or [""]
                replies[-1] += str(event.data.get("text", ""))
        return [reply.strip() for reply in replies]

    @property
    def announced_call_count(self) -> int:
        """From the agent's events, which remain when its history does not."""
        events = self.caller.find("llm-function-call-in-progress") if self.caller else []
        return len({str(event.data) for event in events})


async def play(url: str, scenario: Scenario, lines: list[Line], transcript: Transcript, outcome: Outcome) -> None:
    conversation_id, set_up = await set_up_scenario(url, scenario)
    async with dial(url, conversation_id=conversation_id) as caller:
        outcome.caller, outcome.started, caller.on_event = caller, time.monotonic(), transcript.follow
        start = await read_snapshot(caller) if set_up else None
        if set_up and start and (scenario.prompt or scenario.initial_state):
            check_set_up_persisted(set_up, start)
        with suppress(HungUp):
            await _converse(caller, scenario, lines, transcript, outcome)
            caller.on_event = lambda event: None
            if start:
                await _collect(caller, scenario, start, outcome)
            _check_completion(caller, outcome)
            return
    transcript.note("the agent hung up")
    _check_completion(caller, outcome)
    if start:
        async with dial(url, simulate_microphone=False, conversation_id=get_conversation_id(caller)) as caller:
            await _collect(caller, scenario, start, outcome)


async def _converse(
    caller: Caller, scenario: Scenario, lines: list[Line], transcript: Transcript, outcome: Outcome
) -> None:
    greeted = await hear_greeting(caller)
    if isinstance(scenario.caller, Persona):
        await _bridge(caller, scenario.caller, greeted, outcome)
        return
    await _say_lines(caller, lines, transcript, outcome)
    if not outcome.faults and not await caller.wait(lambda: not caller.bot_is_busy, ANSWER_SECS):
        outcome.faults.append("the agent's last reply did not finish")


def _check_completion(caller: Caller, outcome: Outcome) -> None:
    """A call that ends early leaves nothing for `never_says` or `tool_calls: []` to find."""
    fatal_errors = [event.data for event in caller.failures(0) if event.data.get("fatal")]
    outcome.faults += [f"the agent failed: {error.get('error')}" for error in fatal_errors]
    if not outcome.turn_count and not outcome.faults:
        outcome.faults.append("the conversation ended before the caller's first turn")


async def _say_lines(caller: Caller, lines: list[Line], transcript: Transcript, outcome: Outcome) -> None:
    for number, line in enumerate(lines, start=1):
        if isinstance(line, str):
            transcript.add("you", line)
        outcome.turn_count += 1
        asked = time.monotonic() + (0 if isinstance(line, str) else line.voice_end_secs)
        try:
            secs = await take_turn(caller, line)
        except HungUp:
            _note_hang_up(caller, asked, f"line {number}", outcome)
            outcome.faults += [f"the agent hung up at line {number} of {len(lines)}"] * (number < len(lines))
            raise
        if secs is None:
            outcome.faults.append(f"line {number} got no answer")
            return
        outcome.latencies_secs.append(secs)
        transcript.note(f"{secs * 1000:.0f} ms")


async def _bridge(agent: Caller, persona: Persona, greeted: bool, outcome: Outcome) -> None:
    """The two bots hear each other as audio, and nothing else."""
    assert persona.url
    conversation_id, set_up = await set_up_scenario(persona.url, Scenario(persona, prompt=persona.persona))
    async with dial(persona.url, conversation_id=conversation_id) as user:
        if set_up:
            check_set_up_persisted(set_up, await read_snapshot(user))
        _relay(user, agent)
        _relay(agent, user)
        if greeted:  # before the other bot was listening
            await user.send("send-text", {"content": outcome.said[-1]})
        else:
            await agent.send("send-text", {"content": "Hello"})
            outcome.faults.append("the opening got no answer")  # stands if the agent hangs up meanwhile
            if not await agent.hear_out(time.monotonic(), ANSWER_SECS):
                return
            outcome.faults.pop()
        for turn in range(1, persona.turns + 1):
            if _has_exited(agent):
                return
            began = time.monotonic()
            try:
                if not await user.hear_out(began, 2 * ANSWER_SECS) or user.failures(began):
                    raise UserError(f"the caller's bot failed to speak in turn {turn}; check its model and its log")
            except HungUp:
                if user.failures(began):
                    raise UserError(f"the caller's bot failed in turn {turn}; check its log") from None
                return
            outcome.turn_count += 1
            end = agent.microphone.audible(began)[-1][1]
            try:
                heard = await agent.hear_out(end, ANSWER_SECS)
            except HungUp:
                _note_hang_up(agent, end, f"turn {turn}", outcome)
                raise
            if heard is None or agent.failures(end):
                if agent.failures(end) or not _has_exited(agent):
                    outcome.faults.append(f"turn {turn} got no answer")
                return
            outcome.latencies_secs.append(heard - end)


def _note_hang_up(caller: Caller, asked: float, turn: str, outcome: Outcome) -> None:
    """A goodbye is an answer. A line that just goes dead is not, and neither is an apology for an error."""
    if (heard := caller.player.first_audible(asked)) and not caller.failures(asked):
        outcome.latencies_secs.append(heard - asked)
    else:
        outcome.faults.append(f"the agent hung up without answering {turn}")


def _relay(speaker: Caller, listener: Caller) -> None:
    resampler, record = Resampler(MIC_RATE), speaker.on_audio

    def on_audio(pcm: Pcm, sample_rate: int) -> None:
        record(pcm, sample_rate)
        listener.say(to_wave(resampler.process(pcm, sample_rate)))

    speaker.on_audio = on_audio


def _has_exited(agent: Caller) -> bool:
    """By the convention of NVIDIA's harness."""
    messages = [event.data for event in agent.find("server-message") if isinstance(event.data, dict)]
    return any(str(message.get("text")).startswith("<exit>") for message in messages)


async def _collect(caller: Caller, scenario: Scenario, start: Snapshot, outcome: Outcome) -> None:
    """Records the agent's state only if it belongs to the conversation that began at `start`."""
    try:
        end = await read_snapshot(caller, include_db=scenario.expect.db is not None)
    except Refused:
        if scenario.expect.needs_agent_state:
            raise
        # A history too large to send is harmless here, but this raises if the scenario was lost with the tools worker.
        await caller.control("get_scenario_summary")
        return
    if end.continues(start) and (not outcome.turn_count or any(each.get("role") == "user" for each in end.context)):
        outcome.context, outcome.summary = end.context, end.summary
    elif scenario.expect.needs_agent_state:
        raise UserError(
            "the agent's history was reset or trimmed, so tool_calls and db cannot be checked; "
            "if it isolates calls, start it with --set server.isolate_calls=false"
        )
