"""The type and range of every setting. Their default values are in the default preset."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field

Fraction = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1)]
Name = Annotated[str, Meta(min_length=1)]
Seconds = Annotated[float, Meta(gt=0, le=86400)]
SampleRate = Annotated[int, Meta(ge=8000, le=192000)]
Url = Annotated[str, Meta(pattern="^https?://")]
IceUrl = Annotated[str, Meta(pattern=r"^(stun:[\w.-]+(:\d+)?|turns?:[\w.-]+(:\d+)?(\?transport=(udp|tcp))?)$")]
Device = Annotated[str, Meta(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]
Options = dict[str, Any] | None  # passed on to a library or a server
EndpointingMode = Literal["adaptive", "fixed", "vad", "smart_turn_v3", "speech_timeout"]

_NEMO_VOICES = {
    "kokoro": "kokoro",
    "hexgrad/Kokoro-82M": "kokoro",
    "fastpitch-hifigan": "fastpitch",
    "magpie": "magpie",
}


class Section(Struct, forbid_unknown_fields=True):
    pass


class BackendSection(Section):
    built_in: ClassVar[tuple[str, ...]]
    type: str  # one of those, or the import path of the user's own class
    options: dict[str, Any]  # for that class

    def __post_init__(self) -> None:
        if self.type not in self.built_in and ":" not in self.type:
            raise ValueError(f"there is no type {self.type}; use one of {', '.join(self.built_in)}, or module:Class")


class ServerConfig(Section):
    talk_first: bool
    evaluation: bool
    isolate_calls: bool
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"]
    log_file: Name | None
    create_new_log: bool
    overwrite_existing_log: bool
    use_model_registry: bool
    trace_file: Name | None
    otlp_endpoint: Url | None
    stall_secs: Seconds


class IceServer(Section, omit_defaults=True):
    urls: IceUrl | list[IceUrl]
    username: Name | None = None
    credential: Name | None = None

    def __post_init__(self) -> None:
        urls = [self.urls] if isinstance(self.urls, str) else self.urls
        if not urls or (any(url.startswith("turn") for url in urls) and not (self.username and self.credential)):
            raise ValueError("an ICE server needs urls, and a TURN server a username and a credential too")


class WebRtcConfig(Section):
    ice_servers: list[IceServer] = []


class TransportConfig(Section):
    type: Literal["websocket", "webrtc", "twilio", "local"]
    audio_in_sample_rate: SampleRate
    audio_out_sample_rate: SampleRate
    audio_out_10ms_chunks: Annotated[int, Meta(ge=2, le=20)]
    lead_secs: Annotated[float, Meta(ge=0.02, le=2)]
    echo_cancellation: bool
    record_audio_data: bool
    audio_log_dir: Name
    webrtc: WebRtcConfig
    microphone: int | Name | None
    speaker: int | Name | None


class VadConfig(BackendSection):
    built_in = ("silero",)
    confidence: Annotated[float, Meta(gt=0, lt=1)]
    start_secs: Annotated[float, Meta(ge=0, le=2)]
    stop_secs: Annotated[float, Meta(ge=0.1, le=10)]
    min_volume: Fraction


class ModelSection(BackendSection):
    model: Name
    model_config: Name | None
    device: Device
    threads: Count | None


class SpeechSection(ModelSection):
    """With the keys of the hosted services: Riva's, then those of an OpenAI-compatible one, then those of both."""

    server: Name
    use_ssl: bool | None
    function_id: Name | None
    base_url: Url
    api_key: str | None
    language: Name | None
    timeout_secs: Seconds
    max_retries: Annotated[int, Meta(ge=0, le=10)]


class SttConfig(SpeechSection):
    built_in = ("whisper", "nemo", "nvidia", "openai")
    att_context_size: tuple[int, int]
    ignore_eou_eob: bool

    def __post_init__(self) -> None:
        if self.type != "nemo_speechlm":  # valid in NeMo Voice Agent's configs, and refused at start
            super().__post_init__()


class DiarConfig(BackendSection):
    built_in = ("embedding", "nemo")
    enabled: bool
    model: Name
    model_config: Name | None
    device: Device
    threshold: Fraction | None
    threads: Count | None


class TurnTakingConfig(Section):
    enabled: bool
    type: Literal["nemo", "speech_timeout"] | None
    end_of_turn: Literal["vad", "smart_turn_v3"] | None
    user_speech_timeout: Annotated[float, Meta(ge=0, le=60)]
    patience: Annotated[float, Meta(gt=0, le=10)]
    smart_turn: Name | None
    backchannel_phrases_path: str | list[str] | None  # loading replaces a path with the file's phrases
    max_buffer_size: Annotated[int, Meta(ge=0)]
    bot_stop_delay: Annotated[float, Meta(ge=0, le=10)]

    def __post_init__(self) -> None:
        if self.type == "speech_timeout" and self.end_of_turn == "smart_turn_v3":
            raise ValueError("end_of_turn smart_turn_v3 needs type nemo; change one of them")


class IdleConfig(Section):
    timeout_secs: Seconds | None
    prompts: Annotated[int, Meta(ge=0)]
    prompt: Name | None
    goodbye: Name | None


class CallConfig(Section):
    max_secs: Seconds | None
    goodbye: str | None
    on_end: Name | None
    keypad_secs: Annotated[float, Meta(gt=0, le=60)]


class LlmConfig(ModelSection):
    built_in = ("local", "hf", "vllm", "nvidia", "auto")  # loading replaces auto
    dtype: Literal["auto", "float32", "float16", "bfloat16"]
    base_url: Url
    api_key: str | None
    default_headers: dict[str, str] | None
    system_role: Name
    system_prompt: str
    system_prompt_suffix: str | None
    temperature: Annotated[float, Meta(ge=0, le=2)]
    top_p: Annotated[float, Meta(gt=0, le=1)] | None
    top_k: Annotated[int, Meta(ge=-1)] | None
    min_p: Fraction | None
    copy_penalty: Annotated[float, Meta(ge=0, le=10)]
    max_new_tokens: Count
    max_drafts: Annotated[int, Meta(ge=0)] | None
    context_size: Count | None
    dummy_user_message: Name | None
    apology: str | None
    timeout_secs: Seconds
    enable_tool_calling: bool | None
    function_call_timeout_secs: Seconds
    enable_reasoning: bool | None
    thinking_budget: Count | None
    start_vllm_on_init: bool
    vllm_executable: Name
    vllm_server_params: str | None
    vllm_generation_params: Options
    nvidia_generation_params: Options
    generation_kwargs: Options
    apply_chat_template_kwargs: Options
    trust_remote_code: bool
    is_omni_model: bool
    pre_cache_duration_secs: Annotated[float, Meta(ge=0, le=5)]
    use_stt_transcript: bool
    keep_only_last_audio_turn: bool
    text_prompt_for_audio: str | None
    text_prompt_for_transcript: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_omni_model and self.type in ("local", "hf"):
            raise ValueError("a model that takes audio needs a server, so type must be vllm or nvidia")

    def with_suffix(self, prompt: str) -> str:
        return f"{prompt}\n{self.system_prompt_suffix}" if self.system_prompt_suffix else prompt


class McpServer(Section):
    command: list[str] = []
    env: dict[str, str] = {}
    url: str | None = None

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("an MCP server needs either a command or a url")


class ToolsConfig(Section):
    functions: list[Name]
    mcp_servers: list[McpServer]
    folder: str | None  # loading makes it absolute
    holding_line: Name | None
    report_names: bool
    factory: Name | None
    harness: Name | None
    max_rounds: Count
    max_result_chars: Count


class TtsConfig(SpeechSection):
    built_in = ("piper", "nemo", "nemotron", "nvidia", "openai")
    main_model_id: Name | None
    sub_model_id: Name | None
    speaker: Name | None
    voice_id: Name | None
    voices: list[Name]
    speed: Annotated[float, Meta(ge=0.5, le=2)]
    apply_TN: bool
    retry_backoff_secs: Annotated[float, Meta(ge=0, le=10)]
    think_tokens: tuple[Name, Name] | None
    ignore_strings: list[Name] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.type in ("nemo", "nemotron") and self.model not in _NEMO_VOICES:
            raise ValueError(f"with type {self.type}, model must be one of {', '.join(_NEMO_VOICES)}")

    @property
    def backend(self) -> str:
        return _NEMO_VOICES[self.model] if self.type in ("nemo", "nemotron") else self.type

    @property
    def voice(self) -> str:
        """The one that a call starts with. Each backend has its own key for it."""
        named = {"kokoro": self.sub_model_id, "magpie": self.speaker, "nvidia": self.voice_id, "openai": self.voice_id}
        return named.get(self.backend) or self.model


class Plugin(Section):
    path: Name = field(name="class")
    after: str | None = None  # the stage that a processor follows
    options: dict[str, Any] = {}


class PipelineConfig(Section):
    processors: list[Plugin]
    observers: list[Plugin]


class FleetConfig(Section):
    min_replicas: Count
    max_replicas: Count
    cpus: Annotated[float, Meta(ge=0, le=1024)]
    gpus: Annotated[float, Meta(ge=0, le=64)]
    target_load: Annotated[float, Meta(ge=0.1, le=0.95)]
    scale_down_secs: Seconds

    def __post_init__(self) -> None:
        if self.max_replicas < self.min_replicas:
            raise ValueError("max_replicas is below min_replicas; raise the one, or lower the other")
        if any(share and (share < 0.001 or (share > 1 and share % 1)) for share in (self.cpus, self.gpus)):
            raise ValueError("cpus and gpus must each be a fraction from 0.001 to 1, or a whole number")


class Config(Section):
    language: Annotated[str, Meta(pattern="^[a-z]{2,3}$")]
    server: ServerConfig
    transport: TransportConfig
    vad: VadConfig
    stt: SttConfig
    diar: DiarConfig
    turn_taking: TurnTakingConfig
    idle: IdleConfig
    call: CallConfig
    llm: LlmConfig
    tools: ToolsConfig
    tts: TtsConfig
    pipeline: PipelineConfig
    fleet: FleetConfig

    @property
    def has_tools(self) -> bool:
        named = bool(self.tools.functions or self.tools.mcp_servers or self.server.evaluation)
        return named if self.llm.enable_tool_calling is None else self.llm.enable_tool_calling

    @property
    def isolates_calls(self) -> bool:
        """On a phone line, each caller is a stranger to the last."""
        return self.server.isolate_calls or self.transport.type == "twilio"

    @property
    def endpointing_mode(self) -> EndpointingMode:
        """`adaptive` and `fixed` are rtvoice's own. The others are NeMo Voice Agent's, and keep their names."""
        turn_taking = self.turn_taking
        if turn_taking.type == "speech_timeout":
            return "speech_timeout"
        if turn_taking.type or turn_taking.end_of_turn:  # these replace `enabled`
            return turn_taking.end_of_turn or "vad"
        return "adaptive" if turn_taking.enabled and not self.stt.ignore_eou_eob else "fixed"

    @property
    def adds_user_speech_timeout(self) -> bool:
        return self.endpointing_mode in ("smart_turn_v3", "speech_timeout")

    @property
    def max_endpointing_delay_secs(self) -> float:
        """The silence after which a turn always ends."""
        return self.vad.stop_secs + (self.turn_taking.user_speech_timeout if self.adds_user_speech_timeout else 0)

    @property
    def judges_turns(self) -> bool:
        return self.turn_taking.smart_turn is not None and self.endpointing_mode in ("adaptive", "smart_turn_v3")
