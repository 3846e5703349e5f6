# The simulated caller of an evaluation.

server:
  evaluation: true

stt:
  ignore_eou_eob: true # it always waits, so that it is not the one who cuts in

vad:
  stop_secs: 1.5

turn_taking:
  backchannel_phrases_path: null

llm:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct

tts:
  model: en_US-john-medium
