import pytest

from rtvoice.cli import main
from rtvoice.config.endpoints import Endpoints
from rtvoice.config.loading import describe_config, load_config
from rtvoice.errors import UserError


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, encoding="utf-8"):
        (tmp_path / "agent.yaml").write_bytes(text.encode(encoding))
        return load_config(str(tmp_path / "agent.yaml"), overrides)

    return load


def test_a_file_lies_over_the_default_and_set_over_both(load):
    config = load("llm:\n  temperature: 1\n  top_p: 0.5\ntts:\n", "llm.top_p=0.7", "llm.system_prompt=Rule: be brief")
    assert (config.llm.temperature, config.llm.top_p, config.llm.system_prompt) == (1, 0.7, "Rule: be brief")
    assert config.tts == load_config().tts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(load, encoding):
    assert load("llm:\r\n  system_prompt: Grüße 你好\r\n", encoding=encoding).llm.system_prompt == "Grüße 你好"


def test_files_beside_the_config_are_found(load, tmp_path):
    (tmp_path / "prompt.txt").write_bytes("\ufeffIt costs ${5}.\r\n".encode())
    (tmp_path / "phrases.yaml").write_text("- yes\n- no\n- go on\n")
    config = load("llm: {system_prompt: prompt.txt}\nturn_taking: {backchannel_phrases_path: phrases.yaml}")
    assert config.llm.system_prompt == "It costs ${5}."
    assert config.turn_taking.backchannel_phrases_path == ["yes", "no", "go on"]
    assert config.tools.folder == str(tmp_path.resolve())


@pytest.mark.parametrize(
    "text, message",
    [
        ("llm: {temprature: 1}", "unknown setting llm.temprature; did you mean llm.temperature"),
        ("zzz: 1", "unknown setting zzz; use one of language, server"),
        ("llm: {temperature: hot}", "llm.temperature: Expected `float`"),
        ("vad: {stop_secs: -1}", "vad.stop_secs: .*>= 0.1"),
        ("llm: {type: gpt}", "llm: there is no type gpt; use one of .*local.*vllm"),
        ("llm: 5", "llm is a section"),
        ("- a", "holds a list"),
        ("llm:\n\tmodel: x", "line 2: .*not tabs"),
        ("llm: {top_p: 1}\nllm: {top_p: 1}", "duplicate key"),
        ("llm: {system_prompt: lost.txt}", "no file lost.txt"),
        ("llm:\n  system_prompt: ${nothing}", "nothing"),
        ("llm:\n  api_key: ${oc.env:NOT_SET}", "yaml: llm.api_key: Environment variable 'NOT_SET' not found; "),
        ("llm:\n  system_prompt: Rule: be brief", "line 2: .*a colon in quotes"),
        ("turn_taking: {backchannel_phrases_path: lost.yaml}", "cannot read lost.yaml"),
        ("language: fi\nidle: {timeout_secs: 5}", "set idle.prompt and idle.goodbye"),
        ("llm:\n  api_key: a${b", r"llm.api_key: a \$\{...\} reference is malformed"),
        ("tools: {mcp_servers: [{}]}", "either a command or a url"),
    ],
)
def test_a_fault_is_one_line_that_names_it(load, text, message):
    with pytest.raises(UserError, match=message) as error:
        load(text)
    assert "\n" not in str(error.value)


def test_a_missing_file_and_a_bare_override():
    with pytest.raises(UserError, match=r"no config file nope.*preset \(.*default"):
        load_config("nope")
    with pytest.raises(UserError, match=r"section\.key=value"):
        load_config("default", ["llm.temperature"])


def test_secrets_are_masked(load, monkeypatch):
    monkeypatch.setenv("KEY", "hunter1")
    text = "llm:\n  api_key: ${oc.env:KEY}\n  base_url: https://me:hunter2@host/v1?key=hunter3\n"
    config = load(
        text
        + "tools: {mcp_servers: [{command: [serve, --key=hunter4], env: {A: hunter5}}, {url: 'http://h/hunter6/mcp'}]}"
    )
    assert config.llm.api_key == "hunter1"
    assert "hunter" not in describe_config(config) and "host/v1" in describe_config(config)


@pytest.mark.parametrize("naming", [["cpu-large"], ["--config", "cpu-large"]])
def test_the_config_command_takes_its_file_as_the_other_commands_do_too(naming, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # away from any .env
    main(["config", *naming])
    assert "whisper-small" in capsys.readouterr().out


def test_the_printed_settings_load_again(load):
    assert load(describe_config(load_config())) == load_config()


@pytest.mark.parametrize(
    "host, url",
    [("https://bot.example:443/x", "wss://bot.example:1"), ("::1", "wss://[::1]:1"), ("", "wss://127.0.0.1:1")],
)
def test_the_advertised_address(host, url):
    endpoints = Endpoints.from_environment({"SERVER_PUBLIC_HOST": host, "WEBSOCKET_SCHEME": "wss"})
    assert (endpoints.url(endpoints.scheme, 1), endpoints.host) == (url, "127.0.0.1")


@pytest.mark.parametrize(
    "name, value", [("WEBSOCKET_PORT", "http"), ("FASTAPI_PORT", "70000"), ("WEBSOCKET_SCHEME", "x")]
)
def test_a_bad_variable_is_named(name, value):
    with pytest.raises(UserError, match=name):
        Endpoints.from_environment({name: value})


def test_text_settings_keep_their_source_text(load):
    config = load(
        "language: no\nllm: {model: 1.10, system_prompt: yes, default_headers: {X-Id: 007}}\n"
        "tts: {speaker: 0042, ignore_strings: [off, 1_0, null]}\nserver: {talk_first: yes}\n"
        "tools: {mcp_servers: [{command: [serve, --port, 80], env: {DEBUG: true}}]}",
        "tts.voices=[1, no]",
        "llm.default_headers.X-Version=1.10",
    )
    assert (config.language, config.llm.model, config.llm.system_prompt) == ("no", "1.10", "yes")
    assert config.llm.default_headers == {"X-Id": "007", "X-Version": "1.10"}
    assert (config.tts.speaker, config.tts.voices) == ("0042", ["1", "no"])
    assert config.tts.ignore_strings == ["off", "1_0", "null"]
    assert config.tools.mcp_servers[0].command == ["serve", "--port", "80"]
    assert config.tools.mcp_servers[0].env == {"DEBUG": "true"}
    assert config.server.talk_first is True


def make_reference_chain(first, reference, separator="", template='"{}"', width=9, level_count=12):
    values = [template.format(separator.join([reference.replace("N", str(n))] * width)) for n in range(level_count)]
    return "llm:\n  options:\n" + "".join(f"    a{n}: {value}\n" for n, value in enumerate([first, *values]))


@pytest.mark.parametrize(
    "text, overrides",
    [
        (make_reference_chain("x", "${llm.options.aN}"), []),
        (make_reference_chain("''", "${.aN}"), []),
        (make_reference_chain("x", "${llm[options][aN]}"), []),
        (make_reference_chain("x", "${oc.select:llm.options.aN}"), []),
        (make_reference_chain("x", "${llm.options.${oc.env:MISSED_KEY,aN}}"), []),
        (make_reference_chain("[]", '"${..aN}"', ", ", "[{}]"), []),
        (make_reference_chain("x" * 500_000, "${.aN}", level_count=1), []),
        (make_reference_chain("x", "${.aN}", width=1, level_count=500), []),
        (make_reference_chain("&a0 [x]", "*a0", ",", "[{}]", width=3000, level_count=3), []),
        ("llm:\n  system_prompt: " + "${" * 5000 + "}" * 5000, []),
        ("llm:\n  options: " + "{a: " * 5000 + "}" * 5000, []),
        ("", ["llm.options=" + "[" * 5000 + "]" * 5000]),
        ("", ["llm.options" + ".a" * 5000 + "=1"]),
    ],
    ids=lambda value: str(len(value)),
)
def test_unbounded_expansion_and_nesting_are_refused(load, text, overrides):
    with pytest.raises(UserError, match=r"limit|nest") as error:
        load(text, *overrides)
    assert len(str(error.value).splitlines()) == 1 and len(str(error.value)) < 400


def test_references_within_the_limits_resolve(load):
    assert load(make_reference_chain("x", "${.aN}", width=2, level_count=5)).llm.options["a5"] == "x" * 32
    assert (
        load(make_reference_chain("x", "${.${oc.env:MISSED_KEY,aN}}", width=1, level_count=2)).llm.options["a2"] == "x"
    )


@pytest.mark.parametrize("options", ["{a: '${.b}', b: '${.a}'}", "{a: ['${..b}'], b: ['${..a}']}"])
def test_circular_references_are_refused(load, options):
    with pytest.raises(UserError, match=r"(?i)recursive|circular"):
        load(f"llm: {{options: {options}}}")
