"""The control frames between the front and its workers. Audio is named by ring position, never carried."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

# In the OpenAI format. For a model that takes audio, a user's message also has "audio": [[start, end], ...].
ChatMessage = dict[str, Any]
Ending = Literal["caller", "tool", "idle", "time_limit", "error", "shutdown"]  # what ended a call


class Message(msgspec.Struct, tag=True):
    job: int  # for the LLM and TTS, the reply's id


class Cancel(Message):
    """Drop the job, running or queued. Results already on their way still arrive."""


class Worked(Message):
    """Follows every job that was begun. Times are those of the monotonic clock."""

    kind: str
    start: float
    end: float
    outcome: str
    overruns: int


class JobFailed(Message):
    reason: str
    worth_retrying: bool = False


class PromptRejected(JobFailed):
    """It would be again, in every later turn."""


class Transcribe(Message):
    """Requests with the same `start` are about the same, growing utterance."""

    start: int
    end: int
    flush: bool = True  # the voice has just stopped, so words that a streaming model holds back are wanted too


class EndStream(Message):
    """The turn is over, so a streaming recogniser lets go of it. There is no answer."""


class Transcribed(Message):
    text: str


class Diarize(Message):
    """Requests with the same `start` are about the same, growing turn."""

    start: int
    end: int
    epoch: int  # when it changes, the speakers so far are forgotten


class Diarized(Message):
    speaker: int | None  # who spoke most, counted from 0


class JudgeTurn(Message):
    start: int
    end: int


class TurnJudged(Message):
    finished: float  # a probability


class ToolSpec(msgspec.Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON Schema
    read_only: bool = False
    holding_line: str | None = None
    repeatable: bool = False

    def for_model(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


class ToolCall(msgspec.Struct, frozen=True):
    name: str
    arguments: str  # as the model wrote them, so not always valid JSON


class Chat(msgspec.Struct, frozen=True):
    """All that the model is shown."""

    messages: list[ChatMessage]
    conversation: int = 0  # changes when history is reset
    tools: list[ToolSpec] = []
    may_call: bool = True
    patient: bool = False  # the start's own request, for which a server may have to load its model
    opening: str = ""  # of a reply that broke off, and should go on from there


class Prefill(Message):
    """Fill the cache with what the next prompt will probably start with."""

    chat: Chat
    spare_time: bool  # nobody is waiting, so this is the moment to trim a long history


class Generate(Message):
    chat: Chat


class TextDelta(Message):
    text: str


class Generated(Message):
    prompt_tokens: int
    completion_tokens: int
    calls: list[ToolCall] = []


class Synthesize(Message):
    words: list[str]  # each with its own leading space
    speed: float
    voice: str


class Word(msgspec.Struct, frozen=True):
    text: str
    start: int  # in output samples from the start of its chunk
    end: int

    @property
    def heard_at(self) -> int:
        """In a sentence, a word can be made out from about its first quarter."""
        return self.start + (self.end - self.start) // 4


class ChunkBegun(Message):
    """Comes before the chunk's audio. A voice that streams sends it again after, with better times."""

    words: list[Word]


class AudioWritten(Message):
    start: int
    end: int


class ChunkFinished(Message):
    pass


class ListTools(Message):
    """Answered once every started tool has finished. Only a read-only tool that timed out is not waited for."""


class ToolList(Message):
    tools: list[ToolSpec]


class CallerId(msgspec.Struct, frozen=True):
    """The numbers are empty except on a phone line."""

    call_id: str = ""
    number: str = ""
    own_number: str = ""  # the agent's


class RunTool(Message):
    call: ToolCall
    messages: list[ChatMessage]
    caller: CallerId = CallerId()


class AbandonTool(Message):
    """The `RunTool` with this job must not start. If it has started, it finishes. It gets its result either way."""


class Effects(msgspec.Struct):
    """What a tool asks of the call."""

    speed: float | None = None
    voice: str | None = None
    hang_up: bool = False
    messages: list[bytes] = []  # for the client, as JSON


class ToolResult(Message):
    text: str
    effects: Effects = msgspec.field(default_factory=Effects)
    still_running: bool = False  # the tool timed out, and is left to finish
    may_retry: bool = False  # the tool raised or never started


class EndedCall(msgspec.Struct, frozen=True):
    """What the call-ended hook is given."""

    call_id: str
    caller_number: str
    own_number: str
    duration_secs: float
    ended_by: Ending
    transcript: list[dict[str, str]]  # each with a role and its content; of the bot's words, only those heard


class RunHook(Message):
    """There is no answer."""

    call: EndedCall


class AwaitHooks(Message):
    pass


class HooksDone(Message):
    pass


class BeginScenario(Message):
    """Answered with a `ToolList`."""

    tools: str  # JSON: the options of each, by name
    domain: str


class Initialize(Message):
    domain: str = "default"
    shared_state_init: str | None = None  # JSON
    actions: list[dict[str, Any]] | None = None


class SyncDelta(Message):
    delta: dict[str, Any]
    domain: str = "default"


class Summarize(Message):
    include_db: bool = False


class ScenarioAnswer(Message):
    json: bytes  # so that the front need not parse one that is too large to send


ScenarioRequest = BeginScenario | Initialize | SyncDelta | Summarize
Request = (
    Cancel
    | Transcribe
    | EndStream
    | Diarize
    | JudgeTurn
    | Prefill
    | Generate
    | Synthesize
    | ListTools
    | RunTool
    | AbandonTool
    | RunHook
    | AwaitHooks
    | ScenarioRequest
)
Result = (
    Worked
    | JobFailed
    | PromptRejected
    | Transcribed
    | Diarized
    | TurnJudged
    | TextDelta
    | Generated
    | ChunkBegun
    | AudioWritten
    | ChunkFinished
    | ToolList
    | ToolResult
    | HooksDone
    | ScenarioAnswer
)
