# The agent under evaluation. A scenario sends its prompt and tools, so any caller can: keep it on 127.0.0.1.

server:
  evaluation: true

llm:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct # runs anywhere; NVIDIA's scenarios need a far larger one
  max_new_tokens: 300
