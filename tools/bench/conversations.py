"""Chat data that needs no download: conversations made of some text, and a tokenizer whose tokens are bytes."""

import json
import random
from pathlib import Path

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END_OF_TURN = 256 + SPECIAL_TOKENS.index("<|im_end|>")
TEMPLATE_TOKENS = 24  # more than ChatML adds to a question and its answer
# The command refuses a qwen2 model whose tokenizer splits text in any other way.
QWEN2_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def write_tokenizer(model: Path) -> None:
    # Byte-level BPE shows a printable byte as itself, and the others as the characters from 256 on.
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}
    tokenizer = {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [
                {"type": "Split", "pattern": {"Regex": QWEN2_PATTERN}, "behavior": "Isolated", "invert": False},
                {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
            ],
        },
        "decoder": {"type": "ByteLevel"},
        "added_tokens": [
            {"id": 256 + i, "content": token, "special": True, "normalized": False}
            for i, token in enumerate(SPECIAL_TOKENS)
        ],
    }
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))


def write_conversations(path: Path, text: str, tokens: int, seq_len: int) -> None:
    """At least `tokens` of ASCII `text`. Lengths are log-normal, about a fifth of a sequence, and none is over one."""
    draw = random.Random(0)
    with path.open("w") as file:
        while tokens > 0:
            length = max(4, min(round(draw.lognormvariate(0, 0.8) * seq_len / 5), seq_len - TEMPLATE_TOKENS))
            start = draw.randrange(len(text) - length)
            question, answer = text[start : start + length // 4], text[start + length // 4 : start + length]
            messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            print(json.dumps({"messages": messages}), file=file)
            tokens -= length
