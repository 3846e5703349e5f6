# Runs on two CPU cores, with no key. Any key that your own file leaves out takes its value from here.

language: en

server:
  talk_first: false # greet the caller on connecting
  evaluation: false # lets any caller replace the prompt and the tools
  isolate_calls: false # no call resumes a conversation, even with its id
  log_level: INFO
  log_file: null
  create_new_log: false
  overwrite_existing_log: false
  use_model_registry: true
  trace_file: null
  otlp_endpoint: null
  stall_secs: 90 # a worker whose model takes longer over one step is replaced

transport:
  type: websocket # or webrtc, twilio, local
  audio_in_sample_rate: 16000 # assumed for frames that name no rate
  audio_out_sample_rate: 24000 # stock clients play at this rate, whatever the frames say
  audio_out_10ms_chunks: 4
  lead_secs: 0.04 # a frame goes out when the client has this much left to play
  echo_cancellation: true
  record_audio_data: false
  audio_log_dir: ./audio_logs
  webrtc:
    ice_servers: [] # STUN or TURN, each as {urls, username, credential}; no other is contacted
  microphone: null # for type local: a device's number, or a part of its name
  speaker: null

vad:
  type: silero
  options: {} # for a class of your own, as in the other stages
  confidence: 0.6
  start_secs: 0.1
  stop_secs: 1.8 # the longest wait, for a plainly unfinished turn; where the wait is fixed, the default is 1.2
  min_volume: 0.4

stt:
  type: whisper # or nemo, nvidia, openai
  options: {}
  model: openai/whisper-base
  model_config: null
  device: auto
  threads: null
  ignore_eou_eob: false # true always waits for vad.stop_secs
  att_context_size: [70, 1]
  # Hosted services
  server: grpc.nvcf.nvidia.com:443
  use_ssl: null # on, except to this machine
  function_id: null
  base_url: https://api.openai.com/v1
  api_key: null
  language: null
  timeout_secs: 10
  max_retries: 2

diar:
  enabled: false
  type: embedding # or nemo
  options: {}
  model: resemblyzer # the weights in that package, or a .pt file like them
  model_config: null
  device: auto
  threshold: null # the backend's own
  threads: 1

turn_taking:
  enabled: true # false always waits for vad.stop_secs
  type: null # NeMo Voice Agent's replacement for enabled: nemo or speech_timeout
  end_of_turn: null # NeMo Voice Agent's vad or smart_turn_v3; the delay is adaptive if this and type are null
  user_speech_timeout: 0.6 # added to vad.stop_secs under speech_timeout and smart_turn_v3
  patience: 1.0 # multiplies the waits: less answers sooner, more talks over fewer people
  smart_turn: pipecat-ai/smart-turn-v3
  backchannel_phrases_path: builtin # or a YAML file, a list, or null for none
  max_buffer_size: 1
  bot_stop_delay: 0.5

idle:
  timeout_secs: null # off
  prompts: 1
  prompt: null # null takes the language's own line
  goodbye: null

call:
  max_secs: null # no limit, except on a phone line, where it is 1800
  goodbye: null # said at that limit; null takes the language's own line
  on_end: null # module:function, called when a call has ended
  keypad_secs: 2 # a pause this long ends a run of keys, as # does

llm:
  type: local # or hf, vllm (any OpenAI-compatible server), nvidia, auto
  options: {}
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  model_config: null
  device: auto
  dtype: auto
  threads: null
  system_role: system
  system_prompt: You are having a casual chat. Give very short, friendly replies of just a few words.
  system_prompt_suffix: null
  temperature: 0.3
  top_p: 0.9
  top_k: null
  min_p: null
  copy_penalty: 0 # above 0, steers a small local model away from its earlier replies, which can reword a fact
  max_new_tokens: 150
  context_size: null
  dummy_user_message: null
  apology: null
  enable_tool_calling: null # on if tools are named; true adds the built-in ones too
  function_call_timeout_secs: 10
  enable_reasoning: null # the model's own habit
  thinking_budget: null
  generation_kwargs: null
  apply_chat_template_kwargs: null
  trust_remote_code: false # lets type hf run the code that comes with a model
  # Servers
  base_url: http://127.0.0.1:8000/v1
  api_key: null
  default_headers: null
  timeout_secs: 60
  max_drafts: null # for each turn; no limit
  start_vllm_on_init: false
  vllm_executable: vllm
  vllm_server_params: null
  vllm_generation_params: null
  nvidia_generation_params: null
  # Models that take audio
  is_omni_model: false
  pre_cache_duration_secs: 0.3
  use_stt_transcript: false
  keep_only_last_audio_turn: false
  text_prompt_for_audio: null
  text_prompt_for_transcript: null

tools:
  functions: []
  mcp_servers: []
  folder: null # the config file's
  holding_line: null
  max_rounds: 4
  max_result_chars: 2000
  report_names: false
  factory: null
  harness: null

tts:
  type: piper # or nemo (with model kokoro, fastpitch-hifigan or magpie), nvidia, openai
  options: {}
  model: en_US-ljspeech-medium
  model_config: null
  device: auto
  threads: null
  voices: [] # others that the set_voice tool may choose
  speed: 1.0
  think_tokens: ["<think>", "</think>"]
  ignore_strings: null
  main_model_id: null
  sub_model_id: null
  speaker: null
  apply_TN: false # true for magpie, the only model that reads it
  # Hosted services
  server: grpc.nvcf.nvidia.com:443
  use_ssl: null
  function_id: null
  base_url: https://api.openai.com/v1
  api_key: null
  language: null
  voice_id: null
  timeout_secs: 10
  max_retries: 2
  retry_backoff_secs: 0.25

pipeline:
  processors: []
  observers: []

fleet: # for rtvoice fleet. A replica holds one call
  min_replicas: 2
  max_replicas: 8
  cpus: 1 # what each replica asks of Ray
  gpus: 0
  target_load: 0.7 # the share of replicas that should be in a call; the rest wait for the next callers
  scale_down_secs: 300 # how long there must be too many before one is stopped
