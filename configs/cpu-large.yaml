# Larger models with tools, still with no GPU and no key. Slower than the default on two cores.

stt:
  model: openai/whisper-small

llm:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  system_prompt: You are a helpful voice assistant. Answer in one or two short sentences.
  enable_tool_calling: true

# With four cores or more, Kokoro sounds better: --set tts.type=nemo
