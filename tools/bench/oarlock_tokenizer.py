"""Oarlock's tokenizer from Python, for comparing it with `tokenizers`."""

import ctypes
from ctypes import POINTER, Structure, byref, c_char, c_char_p, c_int32, c_int64, c_uint, c_void_p
from itertools import pairwise
from pathlib import Path

ADD_SPECIAL = 3
SKIP_SPECIAL = 1
ERROR_BYTES = 4096  # room for an olk_error, or for its text


class Ids(Structure):
    _fields_ = [("data", POINTER(c_int32)), ("count", c_int64), ("capacity", c_int64), ("dropped_bytes", c_int64)]


class Progress(Structure):
    _fields_ = [("report", c_void_p), ("context", c_void_p)]


class TokenizerError(Exception):
    pass


def load_library(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path.resolve()))
    text = [c_char_p, c_int64]
    for name, result, arguments in (
        ("olk_tokenizer_open", c_void_p, [c_char_p, c_void_p]),
        ("olk_tokenizer_close", None, [c_void_p]),
        ("olk_encoder_create", c_void_p, [c_void_p, Progress, c_void_p]),
        ("olk_encoder_destroy", None, [c_void_p]),
        ("olk_encode_part", c_int32, [c_void_p, *text, c_int64, c_int64, c_uint, c_void_p, c_void_p]),
        ("olk_decode", c_int64, [c_void_p, c_void_p, c_int64, c_uint, *text]),
        ("olk_error_format", c_int32, [c_void_p, *text]),
    ):
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class Tokenizer:
    def __init__(self, library: ctypes.CDLL, path: Path) -> None:
        self.library, self.ids = library, Ids()
        self.error = (c_char * ERROR_BYTES)()
        self.tokenizer = library.olk_tokenizer_open(bytes(path), self.error)
        self.encoder = self.tokenizer and library.olk_encoder_create(self.tokenizer, Progress(), self.error)
        self.check(bool(self.encoder))

    def __del__(self) -> None:
        self.library.olk_ids_free(byref(self.ids))
        self.library.olk_encoder_destroy(self.encoder)
        self.library.olk_tokenizer_close(self.tokenizer)

    def check(self, ok: bool) -> None:
        if not ok:
            text = ctypes.create_string_buffer(ERROR_BYTES)
            self.library.olk_error_format(self.error, text, len(text))
            raise TokenizerError(text.value.decode(errors="replace"))

    def encode(self, text: bytes, flags: int = 0, cuts: tuple[int, ...] = ()) -> None:
        """Encodes in the parts that `cuts` divide the text into. `last_ids` gives the result."""
        self.ids.count = 0
        for begin, end in pairwise((0, *cuts, len(text))):
            arguments = (self.encoder, text, len(text), begin, end, flags, byref(self.ids), self.error)
            self.check(self.library.olk_encode_part(*arguments) == 0)

    def last_ids(self) -> list[int]:
        return list(self.ids.data[: self.ids.count])

    def decode(self, ids: list[int], flags: int = 0) -> bytes:
        array = (c_int32 * len(ids))(*ids)
        text = ctypes.create_string_buffer(self.library.olk_decode(self.tokenizer, array, len(ids), flags, None, 0) + 1)
        self.library.olk_decode(self.tokenizer, array, len(ids), flags, text, len(text))
        return text.raw[:-1]
