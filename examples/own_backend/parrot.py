"""A chat backend of your own. It runs in the LLM's worker: rtvoice start --config agent.yaml"""

from collections.abc import Generator

import rtvoice


class Parrot(rtvoice.LlmBackend):
    def __init__(self, config: rtvoice.Config) -> None:
        self._opening = config.llm.options["opening"]

    def generate(self, chat: rtvoice.Chat) -> Generator[str]:
        yield f"{self._opening} "
        yield chat.messages[-1]["content"]
