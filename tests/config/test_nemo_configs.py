"""Configs laid out as NeMo Voice Agent's are."""

from pathlib import Path

import pytest

from rtvoice.config.compatibility import find_unsupported_backends
from rtvoice.config.files import PRESETS
from rtvoice.config.loading import describe_config, load_config
from rtvoice.errors import UserError
from rtvoice.workers.llm.launch import serve_command

REGISTRY = (
    "llm_models: {acme/chat: {yaml_id: chat.yaml, reasoning_supported: true}}\nstt_models: {ear: {yaml_id: e.yaml}}"
)
CHAT = """
temperature: 0.7
thinking_budget: 5
vllm_generation_params: {temperature: "${llm.temperature}", top_p: "${llm.top_p}"}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("NVIDIA_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(variable, raising=False)

    def load(text, *overrides, **more):
        files = {
            "server_configs/main.yaml": text,
            "model_registry.yaml": REGISTRY,
            "phrases.yaml": "[go on]",
            "server_configs/llm_configs/chat.yaml": CHAT,
            "server_configs/llm_configs/chat_think.yaml": "temperature: 0.9",
            "server_configs/llm_configs/typo.yaml": "temprature: 0.9",
            "server_configs/stt_configs/e.yaml": "att_context_size: [70, 6]",
        }
        for name, content in (files | more).items():
            (path := Path("server", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        return load_config("server/server_configs/main.yaml", overrides)

    return load


def test_the_overlay_wins_and_its_references_see_the_merged_settings(load):
    main = """
llm:
  type: vllm
  model_config: ./anywhere/chat.yaml
  temperature: 0.1
  top_p: 0.5
  min_p: ${llm.temperature}
  system_prompt: It costs \\${5}.
  vllm_generation_params: {seed: 1}
"""
    llm = load(main).llm
    assert (llm.temperature, llm.min_p, llm.system_prompt) == (0.7, 0.1, "It costs ${5}.")
    assert llm.vllm_generation_params == {"temperature": 0.7, "top_p": 0.5}
    llm = load(main, "llm.temperature=0", "llm.vllm_generation_params.seed=2").llm
    assert llm.vllm_generation_params == {"temperature": 0, "top_p": 0.5, "seed": 2}


@pytest.mark.parametrize(
    "overrides, temperature",
    [
        ([], 0.7),
        (["llm.enable_reasoning=true"], 0.9),
        (["llm.enable_reasoning=true", "llm.model_config=chat.yaml"], 0.7),
        (["server.use_model_registry=false"], 0.3),
        (["llm.model=acme/other"], 0.3),
    ],
)
def test_the_registry(load, overrides, temperature):
    assert load("llm: {type: vllm, model: acme/chat}", *overrides).llm.temperature == temperature


def test_a_checkpoint_is_looked_up_by_its_stem_and_files_in_the_server_folder(load):
    config = load("stt: {type: nemo, model: /m/ear.nemo}\nturn_taking: {backchannel_phrases_path: ./phrases.yaml}")
    assert (config.stt.att_context_size, config.turn_taking.backchannel_phrases_path) == ((70, 6), ["go on"])


@pytest.mark.parametrize(
    "text, message",
    [
        ("llm: {model_config: lost.yaml}", "no file server_configs/llm_configs/lost.yaml"),
        ("llm: {model_config: typo.yaml}", "typo.yaml: unknown setting llm.temprature; did you mean llm.temperature"),
        ("stt: {bufer_size: 5}", "did you mean stt.buffer_size"),
        ("browser: {enable: true}", "did you mean browser.enabled"),
        ("inspector: true", "inspector is a section"),
        ("turn_taking: {type: vad}", "use one of nemo, speech_timeout"),
        ("turn_taking: {type: speech_timeout, end_of_turn: smart_turn_v3}", "needs type nemo"),
        ("stt: {device: gpu}", "stt.device"),
        ("tts: {type: nemo, model: tacotron}", "one of kokoro"),
        ("llm: {is_omni_model: true}", "vllm or nvidia"),
    ],
)
def test_faults_are_named(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


def test_keys_with_no_effect_are_named_once(load, caplog):
    load("stt: {buffer_size: 5, device: cuda}\ntts: {type: nemo, device: cuda}")
    assert [message.split(": ")[-1] for message in caplog.messages] == ["stt.buffer_size, stt.device"]


def test_a_type_brings_its_own_defaults(load):
    config = load("stt: {type: nvidia, language: de-DE}\ntts: {type: nemo, sub_model_id: bf_emma}")
    assert (config.stt.model, config.language) == ("nemotron-asr-streaming", "de")
    assert (config.tts.backend, config.tts.voice) == ("kokoro", "bf_emma")


def test_auto(load):
    absent = "llm: {type: auto, vllm_executable: no-such-program}"
    assert load(absent).llm.type == "hf"
    assert load(absent, "llm.base_url=http://127.0.0.1:1/v1").llm.type == "vllm"
    assert load(absent, "llm.vllm_executable=sh").llm.type == "vllm"


def test_keys_come_from_the_environment_and_go_only_to_their_own_service(load, monkeypatch):
    monkeypatch.setenv("NVIDIA_API_KEY", "hunter1")
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2")
    config = load(
        "llm: {type: nvidia, api_key: old, default_headers: {K: hunter3}, vllm_server_params: --api-key hunter4 --a}\n"
        "stt: {type: openai}\ntts: {type: openai, base_url: 'http://127.0.0.1:1/v1'}"
    )
    assert (config.llm.api_key, config.stt.api_key, config.tts.api_key) == ("hunter1", "hunter2", None)
    assert "hunter" not in describe_config(config)


def test_keys_of_unsupported_features_are_named_once(load, caplog):
    config = load(
        "turn_taking: {type: nemo, multi_speaker_turns: true, user_turn_stop_timeout: 5, bot_stop_delay: null}\n"
        "tts: {type: nemo, model: magpie, stream_opening: true, first_segment_words: null}\n"
        "llm: {function_call_timeout_secs: null, system_prompt: null}\n"
        "inspector: {enabled: true}\nbrowser: {enabled: false, tools: [read]}"
    )
    assert [message.split(": ")[-1] for message in caplog.messages] == [
        "turn_taking.user_turn_stop_timeout, tts.first_segment_words",
        "turn_taking.multi_speaker_turns, tts.stream_opening, inspector.enabled, browser.enabled, browser.tools",
    ]
    assert (config.turn_taking.bot_stop_delay, config.llm.function_call_timeout_secs) == (0, 86400)
    assert config.llm.system_prompt == load_config().llm.system_prompt


def test_speechlm_loads_and_is_reported_as_unsupported(load, caplog):
    config = load("stt: {type: nemo_speechlm, model: acme/ear, base_url: 'http://localhost:1/v1', user_prompt: Write.}")
    assert [message.split(": ")[-1] for message in caplog.messages] == [
        "stt.type (nemo_speechlm cannot start), stt.user_prompt"
    ]
    (error,) = find_unsupported_backends(config)
    assert "--set stt.type=whisper" in error
    assert list(find_unsupported_backends(load_config())) == []


@pytest.mark.parametrize(
    "section, threshold",
    [
        ("enabled: true, model: acme/voices", 0.25),
        ("enabled: true, model: /m/voices.nemo", 0.25),
        ("enabled: true, model_config: ./x/voices.yaml", 0.25),
        ("enabled: true, model: acme/voices, model_config: empty.yaml", 0.5),
        ("enabled: false, model_config: missing.yaml", 0.5),
    ],
)
def test_the_diarization_overlay(load, section, threshold, caplog):
    files = {
        "model_registry.yaml": "diar_models: {acme/voices: {yaml_id: voices.yaml}}",
        "server_configs/diar_configs/voices.yaml": "threshold: 0.25\nfifo_len: 100",
        "server_configs/diar_configs/empty.yaml": "# nothing",
    }
    assert load(f"diar: {{type: nemo, threshold: 0.5, {section}}}", **files).diar.threshold == threshold
    assert ("diar.fifo_len" in caplog.text) == (threshold == 0.25)


def test_defaults_match_upstream(load):
    config = load("llm: {type: nvidia}\ntts: {type: nemo, model: magpie}")
    assert config.llm.model == load_config("nim").llm.model == "nvidia/nemotron-3.5-lightning-30b-a3b"
    assert config.tts.apply_TN
    assert not load("tts: {type: nemo, model: magpie, apply_TN: false}").tts.apply_TN


@pytest.mark.parametrize(
    "params, expected",
    [
        (r"""--a {"n":2,"s":"\nI\u0020'am"} --b""", ["--a", r"""{"n":2,"s":"\nI\u0020'am"}""", "--b"]),
        ('--a={"n": [1, 2]} --b ["x","y"]', ['--a={"n": [1, 2]}', "--b", '["x","y"]']),
        ("""--a '{"n": {"m": 2}}' --b "x [1]" --c 'y z'""", ["--a", '{"n": {"m": 2}}', "--b", "x [1]", "--c", "y z"]),
        (r"""--a {\"n\":1} --b "{\"n\": [1]}" [::1]""", ["--a", '{"n":1}', "--b", '{"n": [1]}', "[::1]"]),
    ],
)
def test_vllm_arguments_keep_unquoted_json_and_shell_quoting(load, params, expected):
    llm = load("llm: {type: vllm, vllm_executable: sh}", f"llm.vllm_server_params={params}").llm
    assert serve_command(llm)[3:-4] == expected


@pytest.mark.parametrize("preset", sorted(path.stem for path in PRESETS.glob("*.yaml")))
def test_every_preset_loads_with_no_remark(preset, caplog):
    assert load_config(preset).language == "en"
    assert caplog.messages == []
