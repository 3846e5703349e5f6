"""Follows the settings that name files, and fills in those that depend on the language."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from rtvoice.config.files import find, read_text
from rtvoice.config.prompts import expand_environment_references, is_file_name
from rtvoice.config.schema import Config
from rtvoice.config.yaml_reader import read_yaml
from rtvoice.errors import UserError
from rtvoice.text.language import language_for


def follow_references(config: Config, folders: Sequence[Path]) -> None:
    language, llm, idle, turn_taking = language_for(config.language), config.llm, config.idle, config.turn_taking
    llm.system_prompt = read_prompt("llm.system_prompt", llm.system_prompt, folders)
    llm.dummy_user_message = llm.dummy_user_message or language.greeting
    llm.apology = language.apology if llm.apology is None else llm.apology
    idle.prompt, idle.goodbye = idle.prompt or language.idle_prompt, idle.goodbye or language.goodbye
    if idle.timeout_secs and not (idle.prompt and idle.goodbye):
        raise UserError(
            f"there are no built-in lines in the language {config.language}; set idle.prompt and idle.goodbye"
        )
    config.call.goodbye = language.time_up if config.call.goodbye is None else config.call.goodbye
    if turn_taking.backchannel_phrases_path == "builtin":
        turn_taking.backchannel_phrases_path = list(language.backchannels)
    elif isinstance(name := turn_taking.backchannel_phrases_path, str):
        turn_taking.backchannel_phrases_path = _read_phrases(name, folders) if name else None
    config.tools.folder = str((folders[0] / os.path.expanduser(config.tools.folder or "")).resolve())

    def model(name: str) -> str:
        path = find(name, folders)
        return str(path.absolute()) if path else name

    # NVIDIA's own configs lie in the checkout that holds its harness.
    around = find("../nemo_voice_agent/evaluation", folders[1:-1])
    found = str(around.resolve().parents[1]) if around else None
    config.tools.harness = model(config.tools.harness) if config.tools.harness else found
    stt, tts = config.stt, config.tts
    # A service's model is only a name, whatever folders there are.
    stt.model = model(stt.model) if stt.type in ("whisper", "nemo") else stt.model
    llm.model = model(llm.model) if llm.type in ("local", "hf") else llm.model
    config.diar.model = model(config.diar.model)
    if tts.type == "piper":
        tts.model, tts.voices = model(tts.model), list(map(model, tts.voices))
    tts.main_model_id = tts.main_model_id and model(tts.main_model_id)
    tts.sub_model_id = tts.sub_model_id and model(tts.sub_model_id)
    turn_taking.smart_turn = turn_taking.smart_turn and model(turn_taking.smart_turn)


def read_prompt(setting: str, prompt: str, folders: Sequence[Path]) -> str:
    """`prompt` is the text itself, or the path of a file that holds it."""
    name = prompt.strip()
    path = find(name, folders)
    if path is None or path.is_dir():
        if is_file_name(name):
            raise UserError(
                f"{setting}: there is no file {name}; correct the path, or if this is the prompt's text, "
                "write it as a sentence that ends in a full stop"
            )
        return prompt
    try:
        return expand_environment_references(path.name, read_text(path).strip())
    except UserError as error:
        raise UserError(f"{setting}: {error}") from None


def _read_phrases(name: str, folders: Sequence[Path]) -> list[str]:
    setting = "turn_taking.backchannel_phrases_path"
    if not (path := find(name, folders)):
        raise UserError(f"{setting}: cannot read {name} (there is no such file); give a YAML list of phrases")
    try:
        phrases = read_yaml(path, list[str]) or []
    except UserError as error:
        raise UserError(f"{setting}: {error}") from None
    if not isinstance(phrases, list) or not all(isinstance(phrase, str) for phrase in phrases):
        raise UserError(f"{setting}: {name} is not a list of phrases; write one a line, each after '- '")
    return phrases
