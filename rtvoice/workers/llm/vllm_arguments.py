"""Splits `llm.vllm_server_params` into command-line arguments."""

from __future__ import annotations

import json
import re
import shlex

# Quoted and escaped text is matched only to skip it. JSON starts an argument, or follows the = of a flag.
_TOKEN = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|(?<![^\s=])(?P<json_start>[{\[])""", re.DOTALL)


def split_arguments(params: str) -> list[str]:
    """Like `shlex.split`, but an unquoted JSON object or array stays intact, as NeMo Voice Agent's overlays expect."""
    parts: list[str] = []
    copied_index = search_index = 0
    while token := _TOKEN.search(params, search_index):
        search_index = token.end()
        if token["json_start"]:
            try:
                _, search_index = json.JSONDecoder().raw_decode(params, token.start())
            except (ValueError, RecursionError):
                continue
            parts += [params[copied_index : token.start()], shlex.quote(params[token.start() : search_index])]
            copied_index = search_index
    return shlex.split("".join([*parts, params[copied_index:]]))
