# NVIDIA's hosted services, which receive the caller's audio and words. Needs the extra riva, and NVIDIA_API_KEY.

stt:
  type: nvidia
  model: nemotron-asr-streaming

llm:
  type: nvidia
  model: nvidia/nemotron-3.5-lightning-30b-a3b
  system_prompt: You are a helpful voice assistant. Your words are spoken aloud, so answer in one or two plain sentences.
  temperature: 0.6
  top_p: 0.95
  max_new_tokens: 400
  enable_reasoning: false
  enable_tool_calling: true

tts:
  type: nvidia
  model: magpie_tts_ensemble-Magpie-Multilingual
  voice_id: Magpie-Multilingual.EN-US.Aria
