llm:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct # the default model is too small to call tools
  temperature: 0
  system_prompt: You are the host of a restaurant, chatting with a guest. Reply in one short, friendly sentence.

tools:
  functions: [tools, end_call]
