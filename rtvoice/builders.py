"""One builder for each stage of a call, and the bot that lists them. A stage that is switched off is None."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rtvoice.audio_log.recorder import Recorder
from rtvoice.call import Call
from rtvoice.config.schema import Plugin
from rtvoice.control.desk import Handler
from rtvoice.control.handlers import default_handlers
from rtvoice.errors import UserError, with_type
from rtvoice.observers.events import Events
from rtvoice.observers.timing import Timing
from rtvoice.pipeline import Observer, Processor
from rtvoice.plugins import if_named, load_plugin
from rtvoice.stages.chunks import Chunks
from rtvoice.stages.diar import Diar
from rtvoice.stages.history import AssistantHistory, UserHistory
from rtvoice.stages.idle import Idle
from rtvoice.stages.input import Input
from rtvoice.stages.judge import Judge
from rtvoice.stages.llm import Llm
from rtvoice.stages.output import Output
from rtvoice.stages.rtvi import Rtvi
from rtvoice.stages.stt import Stt
from rtvoice.stages.tools import Tools
from rtvoice.stages.tts import Tts
from rtvoice.stages.turns import Turns
from rtvoice.stages.vad import Vad

if TYPE_CHECKING:
    from rtvoice.agent import Agent


def build_input(call: Call) -> Processor:
    return Input(call.config, call.agent.mic_ring)


def build_vad(call: Call) -> Processor:
    return Vad(call.config.vad, call.agent.vad)


def build_rtvi(call: Call) -> Processor:
    return Rtvi(call.transport, call.peer, call.agent.controls, call.config.server.talk_first)


def build_stt(call: Call) -> Processor:
    return Stt(call.agent.send, call.agent.mic_ring, call.config)


def build_judge(call: Call) -> Processor | None:
    return Judge(call.agent.send, call.config) if call.config.judges_turns else None


def build_turns(call: Call) -> Processor:
    return Turns(call.config, call.history)


def build_diar(call: Call) -> Processor | None:
    return Diar(call.agent.send) if call.config.diar.enabled else None


def build_idle(call: Call) -> Processor | None:
    return Idle(call.config.idle) if call.config.idle.timeout_secs else None


def build_user_history(call: Call) -> Processor:
    return UserHistory(call.history, call.config.llm)


def build_llm(call: Call) -> Processor:
    return Llm(call.agent.send, call.config.llm)


def build_chunks(call: Call) -> Processor:
    return Chunks(call.config)


def build_tools(call: Call) -> Processor | None:
    agent = call.agent
    return Tools(agent.send, call.config.tools, agent.desk, call.history) if call.config.has_tools else None


def build_tts(call: Call) -> Processor:
    return Tts(call.agent.send, call.agent.speech_ring, call.config.tts)


def build_output(call: Call) -> Processor:
    return Output(call.config.transport, call.transport)


def build_assistant_history(call: Call) -> Processor:
    return AssistantHistory(call.history)


_STAGES = {
    build.__name__.removeprefix("build_"): build
    for build in (
        *(build_input, build_vad, build_rtvi, build_stt, build_judge, build_turns, build_diar, build_idle),
        *(build_user_history, build_llm, build_chunks, build_tools, build_tts, build_output, build_assistant_history),
    )
}


def default_processors(call: Call) -> list[Processor | None]:
    """Every stage, each followed by the config's own processors for that place."""
    own = call.config.pipeline.processors
    if wrong := [plugin for plugin in own if plugin.after not in _STAGES]:
        raise UserError(f"pipeline.processors: set `after` of {wrong[0].path} to one of {', '.join(_STAGES)}")
    processors: list[Processor | None] = []
    for name, build in _STAGES.items():
        processors += [build(call), *(_make(call, each, Processor) for each in own if each.after == name)]
    return processors


def default_observers(call: Call) -> list[Observer | None]:
    audio_log = call.agent.audio_log
    return [
        Events(call.transport, call.peer, call.config.tools.report_names),
        Timing(call.transport, call.agent.clock, call.agent.sinks),
        Recorder(audio_log, call.agent.clock, call.config.transport.audio_out_sample_rate) if audio_log else None,
        *(_make(call, each, Observer) for each in call.config.pipeline.observers),
    ]


def _make[T](call: Call, plugin: Plugin, base: type[T]) -> T:
    setting = f"pipeline.{base.__name__.lower()}s"
    kind = load_plugin(call.config, setting, plugin.path)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise UserError(f"{setting}: {plugin.path} is not a subclass of rtvoice.{base.__name__}; correct it")
    try:
        return kind(**if_named(kind, call=call), **plugin.options)
    except Exception as error:
        raise UserError(f"{setting}: {plugin.path} raised {with_type(error)}") from None


@dataclass(frozen=True)
class Bot:
    """The first two are called for each call, and once at start to check them. The last is called once."""

    processors: Callable[[Call], Sequence[Processor | None]] = default_processors
    observers: Callable[[Call], Sequence[Observer | None]] = default_observers
    handlers: Callable[[Agent], Mapping[str, Handler]] = default_handlers
