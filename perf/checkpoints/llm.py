"""A chat model with random weights, which needs no download."""

from __future__ import annotations

import string
from itertools import count, islice, product
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

_SPECIAL = ["<|im_start|>", "<|im_end|>"]
_MARKS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
TEMPLATE = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}
{%- if loop.first and tools %} Call these in <tool_call> tags: {{ tools | tojson }}{% endif %}
{% for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{{ "<think>" if enable_thinking else "" }}
{%- endif %}"""

# Qwen3-1.7B's. Its output layer is not tied to the embedding here, or it would only repeat its last token.
_FULL = {
    "vocab_size": 151936,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
}
TINY = {
    "vocab_size": 1024,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 4096,
    "initializer_range": 0.2,  # large enough for every token of the context to matter
}


def build(folder: Path, full_size: bool) -> Path:
    return write(folder, "qwen3", _FULL if full_size else TINY, torch.bfloat16 if full_size else torch.float32)


def write(folder: Path, model_type: str, shape: dict[str, Any], dtype: torch.dtype = torch.float32) -> Path:
    tokenizer = _tokenizer(shape["vocab_size"])
    tokens = {"bos_token_id": None, "pad_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    config = transformers.AutoConfig.for_model(model_type, **shape, **tokens, tie_word_embeddings=False)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _tokenizer(size: int) -> Any:
    """Every byte, and then short words, so that a prompt has about its real length and a reply can be spoken."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    words = (
        "Ġ" + "".join(letters) for length in count(1) for letters in product(string.ascii_lowercase, repeat=length)
    )
    chosen = list(islice(words, size - len(alphabet + _SPECIAL + _MARKS)))
    vocabulary = {token: index for index, token in enumerate(alphabet + chosen)}
    backend = Tokenizer(models.BPE(vocabulary, [(word[:-1], word[-1]) for word in chosen]))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(_SPECIAL)
    backend.add_tokens(_MARKS)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=_SPECIAL[1], chat_template=TEMPLATE)
