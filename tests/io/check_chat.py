#!/usr/bin/env python3
"""Compares Oarlock's chat formats with transformers' apply_chat_template, on seeded awkward conversations.

    check_chat.py build/lib/liboarlock.so MODEL_FOLDER [TEMPLATE.jinja...]

The folder gives the tokenizer. Its own template, each one named, and each that Oarlock exports are checked. A template
that is not recognised is listed with its hash, for io/chat/formats.c. It needs transformers, and is not part of CI.
"""

import ctypes
import ctypes.util
import random
import sys
import tempfile
from ctypes import POINTER, Structure, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

from transformers import AutoTokenizer

CONVERSATIONS, IGNORE = 300, -100
PIECES = ["Hello", " world", "\n", "\n\n", " ", "\t", "\r\n", "\u3000", "\x85", "\x1c", "\u200b", "é", "e\u0301", "🙂"]
PIECES += ["<think>", "</think>", "<tool_response>", "</tool_response>", "<|im_end|>", "<|eot_id|>", "{{ x }}", "1234"]


class Options(Structure):
    _fields_ = [("size", c_size_t), ("format", c_char_p), ("date", c_char_p)]


class Info(Structure):
    _fields_ = [*Options._fields_, ("new_template", c_char_p), ("fingerprint", c_uint64), ("end_of_turn", c_int32)]


class Message(Structure):
    _fields_ = [("role", c_char_p), ("content", c_char_p), ("reasoning", c_char_p)]


class Ids(Structure):
    _fields_ = [("data", POINTER(c_int32)), ("count", c_int64), ("capacity", c_int64), ("dropped_bytes", c_int64)]


class Progress(Structure):
    _fields_ = [("report", c_void_p), ("context", c_void_p)]


library = ctypes.CDLL(sys.argv[1])
for function in library.olk_tokenizer_open, library.olk_encoder_create, library.olk_chat_open:
    function.restype = c_void_p
library.olk_chat_formats.restype = POINTER(c_char_p)
theirs = AutoTokenizer.from_pretrained(sys.argv[2])
ours = c_void_p(library.olk_tokenizer_open(sys.argv[2].encode(), None))
encoder = c_void_p(library.olk_encoder_create(ours, Progress(), None))


def open_chat(template, format_name=None):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "chat_template.jinja").write_text(template)
        options, info = Options(ctypes.sizeof(Options), format_name), Info(ctypes.sizeof(Info))
        chat = c_void_p(library.olk_chat_open(folder.encode(), ours, byref(options), None))
    library.olk_chat_describe(chat, byref(info))
    return chat, info


def encode(chat, messages, prompt):
    keys = "role", "content", "reasoning_content"
    rows = [Message(*(message[key].encode() if key in message else None for key in keys)) for message in messages]
    ids, labels = Ids(), Ids()
    array = (Message * len(rows))(*rows)
    assert library.olk_chat_encode(chat, encoder, array, len(rows), prompt, byref(ids), byref(labels), None) == 0
    return ids.data[: ids.count], labels.data[: labels.count]


def make_conversation(draw):
    def text():
        return "".join(draw.choices(PIECES, k=draw.randrange(7)))

    roles = draw.choices(["system", "user", "assistant"], [1, 3, 4], k=draw.randrange(1, 7))
    messages = [{"role": role, "content": text()} for role in roles]
    for message in messages:
        if draw.random() < 0.1:
            message["content"] = f"<tool_response>{text()}</tool_response>"
        if draw.random() < 0.2:
            message["reasoning_content"] = text()
    return messages


def expected_targets(messages, template, text):
    """The tokens that overlap an answer, which lies between the end of its header and the end of its turn."""
    # Renaming the template's markers tells them from those in the messages.
    marked = template.replace("<|im_end|>", "\ue000").replace("<|eot_id|>", "\ue001")
    marked = theirs.apply_chat_template(messages, chat_template=marked, tokenize=False)
    spans, offset = [], 0
    for turn in marked.replace("\ue000", "<|im_end|>\0").replace("\ue001", "<|eot_id|>\0").split("\0")[:-1]:
        for header in "<|im_start|>assistant\n", "<|start_header_id|>assistant<|end_header_id|>\n\n":
            if header in turn:
                spans.append((offset + turn.index(header) + len(header), offset + len(turn)))
        offset += len(turn)
    offsets = theirs(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    # An offset that was trimmed to nothing is that of spaces, which end there.
    return [any(begin < last and first - (first == last) < end for begin, end in spans) for first, last in offsets]


def check(name, template):
    chat, info = open_chat(template)
    if not chat:
        xxhash = ctypes.CDLL(ctypes.util.find_library("xxhash"))
        xxhash.XXH3_64bits.restype = c_uint64
        text = template.removesuffix("\n").encode()
        print(f"{name}: not known; its hash is {xxhash.XXH3_64bits(text, c_size_t(len(text))):#018x}")
        return
    draw = random.Random(0)
    for i in range(CONVERSATIONS):
        messages, prompt = make_conversation(draw), i % 2 == 1
        asked = {"chat_template": template, "add_generation_prompt": prompt}
        text = theirs.apply_chat_template(messages, tokenize=False, **asked)
        ids, labels = encode(chat, messages, prompt)
        assert ids == theirs.apply_chat_template(messages, return_dict=False, **asked), (name, messages)
        assert [label != IGNORE for label in labels] == expected_targets(messages, template, text), (name, messages)
    print(f"{name}: {info.format.decode()}, with the same ids and labels in {CONVERSATIONS} conversations")


if theirs.chat_template:
    check("the folder's", theirs.chat_template)
for path in sys.argv[3:]:
    check(Path(path).name, Path(path).read_text())
for format_name in library.olk_chat_formats():
    if not format_name:
        break
    check("exported", open_chat("", format_name)[1].new_template.decode())
