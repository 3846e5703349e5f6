"""NeMo Voice Agent's settings that rtvoice accepts but ignores, or stores in another form."""

from __future__ import annotations

from collections.abc import Iterator

from rtvoice.config.backends import Settings
from rtvoice.config.schema import Config

# Keys for things that are done otherwise here.
UNUSED = {
    "transport": ["audio_in_frame_len_secs"],
    "stt": "sample_rate frame_len_in_secs audio_chunk_size_in_secs raw_audio_frame_len_in_secs buffer_size "
    "ttfs_p99_latency".split(),
    "diar": ["frame_len_in_secs"],
    "turn_taking": ["user_turn_stop_timeout"],
    "llm": ["inject_dummy_user_message", "reasoning_budget", "organization", "project"],
    "tts": "extra_separator min_sentence_length use_text_aggregator use_legacy_eos_detection "
    "first_segment_words".split(),
}
# Keys of features that rtvoice lacks.
UNSUPPORTED = {
    "stt": "generation_kwargs max_tokens_per_sec system_prompt user_prompt api_key_env_var".split(),
    "diar": "spkcache_len fifo_len spkcache_update_period chunk_len chunk_right_context".split(),
    "turn_taking": ["multi_speaker_turns"],
    "tts": ["use_kv_cache", "compile_model", "stream_opening"],
    "inspector": ["enabled"],
    "browser": "enabled tools search_providers allowed_origins executable_path blocked_selectors settle_ms "
    "concise_type_result warm_start start_url cdp_url highlight fast_actions".split(),
}
_NULL_EQUIVALENTS = {
    ("llm", "function_call_timeout_secs"): 86400,  # unbounded there; this is the schema's maximum
    ("turn_taking", "bot_stop_delay"): 0,
}
# Under turn_taking.type speech_timeout, any word interrupts.
_SPEECH_TIMEOUT_VALUES = {"backchannel_phrases_path": None, "max_buffer_size": 0, "bot_stop_delay": 0}


def remove_keys(settings: Settings, keys_by_section: dict[str, list[str]]) -> list[str]:
    """Returns the dotted names of the keys that were present."""
    present = [(name, key) for name, keys in keys_by_section.items() for key in keys if key in settings.get(name, ())]
    for name, key in present:
        del settings[name][key]
    return [f"{name}.{key}" for name, key in present]


def translate_values(settings: Settings, preset: Settings) -> None:
    for (name, key), value in _NULL_EQUIVALENTS.items():
        if settings[name][key] is None:
            settings[name][key] = value
    if settings["llm"]["system_prompt"] is None:
        settings["llm"]["system_prompt"] = preset["llm"]["system_prompt"]
    if settings["turn_taking"]["type"] == "speech_timeout":
        settings["turn_taking"].update(_SPEECH_TIMEOUT_VALUES)


def find_unread_turn_settings(config: Config, preset: Settings, given: Settings) -> Iterator[str]:
    """Yields the `turn_taking` keys that the user changed but the selected endpointing mode does not read."""
    mode, turn_taking = config.endpointing_mode, config.turn_taking
    unread = list(_SPEECH_TIMEOUT_VALUES) if mode == "speech_timeout" else []
    if turn_taking.type or turn_taking.end_of_turn:
        unread.append("enabled")
    if not config.adds_user_speech_timeout:
        unread.append("user_speech_timeout")
    if mode != "adaptive":
        unread.append("patience")
    for key in unread:
        value = given.get("turn_taking", {}).get(key)
        if value not in (None, preset["turn_taking"][key], _SPEECH_TIMEOUT_VALUES.get(key)):
            yield f"turn_taking.{key}"


def find_unsupported_backends(config: Config) -> Iterator[str]:
    """Yields an error message for each backend that a valid config may name but rtvoice cannot run."""
    if config.stt.type == "nemo_speechlm":
        yield (
            "stt.type nemo_speechlm is not supported; select another recogniser, for example with: "
            "--set stt.type=whisper --set stt.model=openai/whisper-base"
        )
