import asyncio
import base64
import io
import json
import time
from contextlib import closing, suppress

import numpy as np
import pytest
import soundfile

from perf.common.scripted_llm import STALL, scripted_llm
from rtvoice import messages as m
from rtvoice.audio import MIC_RATE
from rtvoice.config.loading import load_config
from rtvoice.errors import UserError
from rtvoice.ipc.ring import Ring
from rtvoice.workers.llm.server import ServerLlm
from rtvoice.workers.llm.stage import LlmStage

CHAT = m.Chat([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}])
PATIENT = m.Chat(CHAT.messages, patient=True)
VLLM = [{"id": "m", "owned_by": "vllm", "max_model_len": 32768}]


@pytest.fixture
def server():
    """A reply that is a tuple holds whole chunks."""
    with scripted_llm() as server:

        class Handler(server.RequestHandlerClass):
            def end_headers(self):
                server.headers = self.headers
                self.send_header("Retry-After", "0.1")
                super().end_headers()

            def _stream(self, steps):
                if isinstance(steps, list):
                    return super()._stream(steps)
                self._begin(200, "text/event-stream")
                self.wfile.write("".join(f"data: {json.dumps(chunk)}\n\n" for chunk in steps).encode())

        server.RequestHandlerClass = Handler
        yield server


def config(server, *settings):
    return load_config("default", ["llm.type=vllm", f"llm.base_url={server.url}", "llm.model=m", *settings])


def start(server, *settings, ring=""):
    return LlmStage(config(server, *settings), ring)


def said(stage, chat=CHAT):
    return [each.text for each in results(stage, m.Generate(1, chat)) if isinstance(each, m.TextDelta)]


def results(stage, request):
    return list(filter(None, stage.run(request)))


def test_streamed_tool_calls_are_put_together(server):
    def fragment(index, **function):
        return {"tool_calls": [{"index": index, "function": function}]}

    server.replies.append(
        [
            "So.",
            fragment(0, name="a"),
            fragment(0, arguments='{"x"'),
            fragment(1, name="b"),
            fragment(0, arguments=": 1}"),
        ]
    )
    tool = m.ToolSpec("a", "Does a.", {"type": "object"})
    text, end = results(start(server), m.Generate(1, m.Chat(CHAT.messages, tools=[tool])))
    assert (text.text, end.calls) == ("So.", [m.ToolCall("a", '{"x": 1}'), m.ToolCall("b", "")])
    assert server.requests[0]["tools"][0]["function"]["description"] == "Does a."


def test_a_dropped_draft_closes_its_stream_and_holds_nothing_up(server):
    server.replies.append(["Hm", STALL])
    stage = start(server, "llm.enable_reasoning=false")
    draft = stage.run(m.Generate(1, CHAT))
    next(filter(None, draft))
    assert next(draft) is None, "a silent server still lets the worker look for a cancel"
    draft.close()
    assert server.client_left.wait(60)
    assert results(stage, m.Generate(2, CHAT))[0].text == "Fine."


def test_a_cold_load_is_waited_for_but_a_later_hang_is_not(server):
    server.replies.extend([[{"role": "assistant"}, 1.0, "<think></think>Loaded.", STALL], [STALL]])
    settings = config(server, "llm.timeout_secs=0.3", "llm.enable_reasoning=false")
    stage = LlmStage(settings, "")
    first = filter(None, stage.run(m.Generate(1, PATIENT)))
    assert next(first).text == "Loaded."
    for hanging in (first, stage.run(m.Generate(2, CHAT))):
        with pytest.raises(UserError, match="went silent"):
            list(hanging)
    server.replies.clear()  # if the client gave up before the server had read its request
    settings.llm.timeout_secs = 60
    assert said(stage) == ["Fine."]


def test_a_refusal_gives_the_reason_without_the_key(server):
    server.replies.append(401)
    with pytest.raises(UserError, match=r"refused the request.*401.*Bearer \*\*\*"):
        results(start(server, "llm.api_key=hunter2"), m.Generate(1, CHAT))


@pytest.mark.parametrize("listed, size", [({"max_model_len": 900}, 900), ({"meta": {"n_ctx": 800}}, 800), ({}, 4096)])
def test_the_context_size_is_discovered_unless_it_is_set(server, listed, size):
    server.models = [{"id": "other", "max_model_len": 5}, {"id": "m", **listed}]
    assert ServerLlm(config(server)).context_size == size
    assert ServerLlm(config(server, "llm.context_size=700")).context_size == 700


def test_a_server_that_is_not_vllm_is_warmed_only_after_a_trim(server):
    stage, messages = start(server, "llm.context_size=1000"), CHAT.messages[:1]
    while not server.requests:
        assert len(messages) < 100
        messages = [*messages, {"role": "user", "content": "word " * 30}, {"role": "assistant", "content": "Yes."}]
        results(stage, m.Prefill(1, m.Chat(messages), spare_time=True))
    assert server.requests[0]["max_tokens"] == 1
    assert 3 < len(server.requests[0]["messages"]) < len(messages)


def test_a_long_reply_fits_where_no_context_is_reported(server):
    assert said(start(server, "llm.vllm_generation_params={max_completion_tokens: 5000}")) == ["Fine."]


def sent(server, *settings):
    said(start(server, *settings))
    usual = ("model", "messages", "stream", "stream_options")
    return {key: value for key, value in server.requests[-1].items() if key not in usual}


def test_plain_settings_are_sent_only_when_they_are_set(server):
    usual = {"temperature": 0.3, "top_p": 0.9, "max_tokens": 150}
    assert sent(server) == usual
    more = sent(server, "llm.top_k=5", "llm.min_p=0.1", "llm.enable_reasoning=true", "llm.thinking_budget=9")
    thinking = {"chat_template_kwargs": {"enable_thinking": True}, "thinking_token_budget": 9}
    assert more == {**usual, "top_k": 5, "min_p": 0.1, **thinking}
    off = sent(server, "llm.enable_reasoning=false", "llm.thinking_budget=9", "llm.default_headers={X-Team: voice}")
    assert off == {**usual, "chat_template_kwargs": {"enable_thinking": False}}
    assert server.headers["X-Team"] == "voice"


@pytest.mark.parametrize("kind", ["vllm", "nvidia"])
def test_generation_params_win_and_their_nulls_are_left_out(server, kind):
    body = {"chat_template_kwargs": {"enable_thinking": True}, "thinking_token_budget": 7}
    kept = {"seed": 42, "temperature": 0.6, "max_completion_tokens": 99}
    params = json.dumps({**kept, "top_k": None, "top_p": None, "extra": {"extra_body": body}})
    plain = [f"llm.type={kind}", "llm.api_key=k", "llm.top_k=20", "llm.enable_reasoning=false"]
    assert sent(server, *plain, f"llm.{kind}_generation_params={params}") == kept | body


@pytest.mark.parametrize("params", ["{extra: 3}", "{max_tokens: many}"])
def test_malformed_generation_params_are_named(server, params):
    with pytest.raises(UserError, match=r"llm\.vllm_generation_params"):
        start(server, f"llm.vllm_generation_params={params}")


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_is_not_spoken_but_is_a_sign_of_life(server, field):
    server.replies.extend([[{field: "Hm."}, "Yes", "."], [{field: "Hm."}, STALL]])
    assert said(start(server)) == ["Yes", "."]
    with pytest.raises(UserError, match="went silent"):  # and not after the time that is allowed for a cold load
        said(start(server, "llm.timeout_secs=0.2"), PATIENT)


def test_reasoning_that_the_prompt_opened_is_not_spoken(server):
    server.replies.extend([["They greet", " me.</th", "ink>Hello", "."]] * 2)
    stage = start(server)
    assert said(stage) == said(stage) == ["Hello", "."]


def test_reasoning_that_quotes_the_opening_tag_is_not_spoken(server):
    replies = [
        ["Hm.</think>", "Hello."],
        ["They ask about ", "<think>", ".</think>", "A tag."],
        ["Hm.", "</think>Bye."],
    ]
    server.replies.extend(replies)
    stage = start(server)
    assert [said(stage) for _ in replies] == [["Hello."], ["A tag."], ["Bye."]]


def test_after_one_reply_without_such_reasoning_text_streams(server):
    server.replies.extend([["One", "."], ["<thi", "nk>Hm.</think>Two", "."], ["Three", "."]])
    stage = start(server)
    assert [said(stage) for _ in range(3)] == [["One."], ["Two", "."], ["Three", "."]]


def test_vllm_shows_whether_the_prompt_opens_reasoning(server):
    def reply(prompt, finish_reason):
        pieces = [{"delta": {"content": "So"}}, {"delta": {"content": " then"}, "finish_reason": finish_reason}]
        return {"prompt_text": prompt, "choices": []}, *({"choices": [piece]} for piece in pieces)

    server.models = VLLM
    server.replies.extend([reply("assistant\n<think></think>", "stop"), reply("assistant\n<think>\n", "length")])
    stage = start(server)
    assert said(stage) == ["So", " then"] and server.requests[0]["return_prompt_text"]
    assert_fails_without_text(stage)


def make_truncated_reply(*deltas):
    chunks = [{"choices": [{"delta": {"content": each} if isinstance(each, str) else each}]} for each in deltas]
    return *chunks, {"choices": [{"delta": {}, "finish_reason": "length"}]}


def make_complete_reply(*pieces):
    return *make_truncated_reply(*pieces)[:-1], {"choices": [{"delta": {}, "finish_reason": "stop"}]}


def assert_fails_without_text(stage):
    with pytest.raises(UserError, match="spent all its tokens on reasoning"):
        next(filter(None, stage.run(m.Generate(1, CHAT))))


@pytest.mark.parametrize("settings", [[], ["llm.enable_reasoning=true"], ["llm.enable_reasoning=false"]])
def test_a_truncated_warm_up_does_not_make_later_reasoning_look_like_an_answer(server, settings):
    truncated, complete = make_truncated_reply("They greet", " me"), make_complete_reply("Hm.</think>", "Hello.")
    server.replies.extend([truncated, complete, truncated, complete])
    stage = start(server, *settings)
    assert said(stage, PATIENT) == ["Hello."]
    assert_fails_without_text(stage)
    assert said(stage) == ["Hello."]
    assert [request["max_tokens"] for request in server.requests] == [150, 1024, 150, 150]


def test_a_truncated_answer_is_spoken_once_a_reply_has_shown_that_there_is_no_reasoning(server):
    truncated = make_truncated_reply("Once", " upon")
    server.replies.extend([truncated, make_complete_reply("Once", " upon a time."), truncated])
    stage = start(server)
    assert [said(stage), said(stage)] == [["Once upon a time."], ["Once", " upon"]]


@pytest.mark.parametrize(
    "reply",
    [
        make_truncated_reply("They greet", " me"),
        make_truncated_reply("<thi", "nk>They greet me"),
        make_truncated_reply({"reasoning_content": "They greet me"}),
        make_truncated_reply(),
        make_complete_reply("<think>Nothing to say.</think>"),
        ["word "] * 1024,  # from a server that sends no finish_reason
    ],
)
def test_a_reply_that_is_all_reasoning_fails_but_does_not_stop_the_start(server, caplog, reply):
    server.replies.extend([reply] * 4)
    stage = start(server)
    assert said(stage, PATIENT) == [] and "spent all its tokens on reasoning" in caplog.text
    assert_fails_without_text(stage)


@pytest.mark.parametrize(
    "delta",
    [
        {},
        {"role": "assistant"},
        {"content": ""},
        {"content": " \n"},
        {"reasoning": "\n"},
        {"tool_calls": [{"index": 0}]},
        {"tool_calls": [{"index": 0, "function": {"arguments": " "}}]},
        None,  # a keep-alive comment
    ],
)
def test_empty_deltas_do_not_extend_the_timeout(server, delta):
    line = ": keep-alive" if delta is None else f"data: {json.dumps({'choices': [{'delta': delta}]})}"

    class Handler(server.RequestHandlerClass):
        def _stream(self, steps):
            self._begin(200, "text/event-stream")
            with suppress(OSError):
                for _ in range(3000):  # for 30 s or more; the stream then ends, which is not a timeout
                    self.wfile.write(f"{line}\n\n".encode())
                    time.sleep(0.01)

    server.RequestHandlerClass = Handler
    with pytest.raises(UserError, match="went silent"):
        said(start(server, "llm.timeout_secs=0.2"))


@pytest.mark.parametrize(
    "delta", [{"content": "a"}, {"reasoning": "a"}, {"tool_calls": [{"index": 0, "function": {"arguments": "1"}}]}]
)
def test_each_delta_with_text_reasoning_or_arguments_extends_the_timeout(server, monkeypatch, delta):
    deadlines, reschedule = [], asyncio.Timeout.reschedule

    def record_deadline(timeout, deadline):
        deadlines.append(deadline)
        reschedule(timeout, deadline)

    stage = start(server)
    monkeypatch.setattr(asyncio.Timeout, "reschedule", record_deadline)
    counts = []
    for delta_count in (1, 4):
        server.replies.append([*[delta] * delta_count, "Done."])
        deadlines.clear()
        said(stage)
        counts.append(len(deadlines))
    assert counts[1] - counts[0] == 3


def test_vllm_is_kept_warm_with_the_prompt_that_the_reply_will_have(server):
    server.models = VLLM
    stage = start(server, "llm.vllm_generation_params={max_completion_tokens: 99}", "llm.enable_reasoning=false")
    chat = m.Chat(CHAT.messages, tools=[m.ToolSpec("a", "Does a.", {"type": "object"})])
    for _ in range(2):
        assert not results(stage, m.Prefill(1, chat, spare_time=False))
    said(stage, chat)
    warming, reply = server.requests
    assert warming | {"max_completion_tokens": 99, "return_prompt_text": True} == reply
    assert warming["max_completion_tokens"] == 1


def test_a_prefill_gives_way_to_a_reply(server, monkeypatch):
    server.models = VLLM
    server.replies.append([STALL])
    stage = start(server)
    with monkeypatch.context() as patch, closing(stage.run(m.Prefill(1, CHAT, spare_time=False))) as overtaken:
        patch.setattr("rtvoice.workers.llm.server._SETTLE_SECS", 60)
        for _ in range(20):
            next(overtaken)
    assert not server.requests
    with closing(stage.run(m.Prefill(2, CHAT, spare_time=False))) as running:
        while server.replies:
            next(running)
    assert server.client_left.wait(60) and said(stage) == ["Fine."]


def test_a_billed_server_is_never_warmed_and_is_retried_when_it_is_busy(server):
    server.models = VLLM
    stage = start(server, "llm.type=nvidia", "llm.api_key=k", "llm.context_size=1000")
    turn = [{"role": "user", "content": "word " * 30}, {"role": "assistant", "content": "Yes."}]
    for turns in (1, 50):
        results(stage, m.Prefill(1, m.Chat(CHAT.messages[:1] + turn * turns), spare_time=True))
    assert not server.requests
    server.replies.extend([429, 503, 429])
    assert said(stage) == ["Fine."]
    server.replies.extend([429] * 4)
    with pytest.raises(UserError, match="429"):
        said(stage)


@pytest.fixture
def ring():
    with closing(Ring.create(1 << 21)) as ring:
        yield ring


def speak(ring, secs, level):
    return [ring.end, ring.write(np.full(int(secs * MIC_RATE), level, np.int16))]


def spoken(*turns):
    """Each turn is its spans."""
    messages = CHAT.messages[:1]
    for number, spans in enumerate(turns):
        messages += [{"role": "user", "content": f"turn {number}", "audio": spans}]
        messages += [{"role": "assistant", "content": "Yes."}]
    return m.Chat(messages[:-1])


def heard(server):
    """For each of the user's messages, its text or its samples."""
    assert not any("audio" in message for message in server.requests[-1]["messages"])
    contents = [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "user"]
    return [each if isinstance(each, str) else samples(each[1]["input_audio"]) for each in contents]


def samples(audio):
    pcm, rate = soundfile.read(io.BytesIO(base64.b64decode(audio["data"])), dtype="int16")
    assert (rate, audio["format"]) == (MIC_RATE, "wav")
    return pcm.tolist()


def test_the_callers_audio_outlives_the_ring_but_that_of_a_dropped_draft_does_not(server, ring):
    stage = start(server, "llm.is_omni_model=true", ring=ring.name)
    first, second = speak(ring, 0.01, 1), speak(ring, 0.01, 2)
    said(stage, spoken([first]))
    said(stage, spoken([first, second]))
    speak(ring, 130, 0)
    said(stage, spoken([first, second], [speak(ring, 0.01, 3)]))
    assert heard(server) == [[1] * 160 + [2] * 160, [3] * 160]
    assert "turn" not in server.requests[-1]["messages"][-1]["content"][0]["text"]
    said(stage, spoken([first]))
    assert heard(server) == ["turn 0"]


def test_the_options_for_audio(server, ring):
    chat = spoken([speak(ring, 0.01, 1)], [speak(ring, 0.01, 2)])
    options = ["llm.use_stt_transcript=true", "llm.keep_only_last_audio_turn=true"]
    prompts = ["llm.text_prompt_for_audio=Listen.", "llm.text_prompt_for_transcript=Roughly"]
    said(start(server, "llm.is_omni_model=true", *options, *prompts, ring=ring.name), chat)
    assert heard(server) == ["turn 0", [2] * 160]
    assert server.requests[-1]["messages"][-1]["content"][0] == {"type": "text", "text": "Listen.\nRoughly\nturn 1"}
    said(start(server), chat)
    assert heard(server) == ["turn 0", "turn 1"]


def test_audio_counts_by_its_length_and_is_bounded(server, ring):
    stage, turns, clips = start(server, "llm.is_omni_model=true", "llm.context_size=9000", ring=ring.name), [], []
    for _ in range(7):
        turns.append([speak(ring, 50, 1)])
        said(stage, spoken(*turns))
        clips.append(sum(isinstance(message["content"], list) for message in server.requests[-1]["messages"]))
    assert clips == [1, 2, 3, 4, 2, 3, 4] and len(server.requests[-1]["messages"]) == 14
    small = start(server, "llm.is_omni_model=true", "llm.context_size=1000", ring=ring.name)
    assert isinstance(results(small, m.Generate(1, spoken(turns[-1])))[0], m.PromptRejected)
