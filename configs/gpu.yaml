# NVIDIA's models on one GPU. Needs the extras nemo and kokoro, and vLLM, which may live in another environment.

stt:
  type: nemo
  model: nvidia/parakeet_realtime_eou_120m-v1
  device: cuda

diar:
  enabled: true
  type: nemo
  model: nvidia/diar_streaming_sortformer_4spk-v2.1
  device: cuda

llm:
  type: vllm
  model: nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-NVFP4
  device: cuda
  start_vllm_on_init: true
  # The model's repository holds code that vLLM has to run. The speech models share the GPU's memory.
  vllm_server_params: >-
    --trust-remote-code --enable-prefix-caching --max-num-seqs 2 --max-model-len 16384 --gpu-memory-utilization 0.75
    --enable-auto-tool-choice --tool-call-parser qwen3_coder --reasoning-parser nemotron_v3
  system_prompt: >-
    You are a helpful voice assistant. Your words are spoken aloud, so answer in one or two plain sentences.
    A tag such as <speaker_0> tells you who is speaking; never write one yourself.
  temperature: 0.6
  top_p: 0.95
  max_new_tokens: 400
  enable_reasoning: false
  enable_tool_calling: true

tts:
  type: nemo
  model: kokoro
  sub_model_id: af_heart
  device: cuda
