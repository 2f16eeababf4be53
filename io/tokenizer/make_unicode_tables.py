"""Prints unicode_tables.c, by asking `tokenizers` about every character.

Needs tokenizers, and unicodedata2 for the newest Unicode. Pipe the output through clang-format.
"""

import ctypes
import ctypes.util
import unicodedata
from collections.abc import Iterable

import tokenizers
import unicodedata2
from tokenizers import normalizers, pre_tokenizers

CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
CATEGORIES = sorted({unicodedata.category(character) for character in CHARACTERS})
HANGUL_BEFORE_FINALS = "\u11a7"  # utf8proc 2.8 drops it after a syllable
MONGOLIAN_VOWEL_SEPARATOR = "\u180e"  # PCRE2 alone counts it as white space


def removed_by(splitter: pre_tokenizers.PreTokenizer) -> set[str]:
    pieces = splitter.pre_tokenize_str("".join(CHARACTERS))
    return set(CHARACTERS).difference(*(piece for piece, _ in pieces))


def oniguruma_categories() -> dict[str, str]:
    text, found = "".join(CHARACTERS), {}
    for name in CATEGORIES:
        splitter = pre_tokenizers.Split(tokenizers.Regex(rf"\P{{{name}}}+"), "removed")
        for piece, _ in splitter.pre_tokenize_str(text):
            found.update(dict.fromkeys(piece, name))
    return found


def differing_in_pcre2(categories: dict[str, str]) -> set[str]:
    """Run this with the oldest PCRE2 that is to give exact ids."""
    pcre2 = ctypes.CDLL(ctypes.util.find_library("pcre2-8"))
    pcre2.pcre2_compile_8.restype = pcre2.pcre2_match_data_create_8.restype = ctypes.c_void_p
    utf, size, error, offset = 0x80000, ctypes.c_size_t, ctypes.c_int(), ctypes.c_size_t()
    compiled = {
        name: pcre2.pcre2_compile_8(
            rf"\p{{{name}}}".encode(), size(6), utf, ctypes.byref(error), ctypes.byref(offset), None
        )
        for name in CATEGORIES
    }
    match = ctypes.c_void_p(pcre2.pcre2_match_data_create_8(1, None))

    def agrees(character: str) -> bool:
        pattern, text = ctypes.c_void_p(compiled[categories[character]]), character.encode()
        return bool(pcre2.pcre2_match_8(pattern, text, size(len(text)), size(0), 0, match, None) > 0)

    return {character for character in CHARACTERS if not agrees(character)}


def stand_ins() -> dict[str, str]:
    categories = oniguruma_categories()
    unsettled = differing_in_pcre2(categories) | {MONGOLIAN_VOWEL_SEPARATOR}
    unsettled |= {character for character in CHARACTERS if unicodedata2.category(character) != categories[character]}
    kinds = {character: (categories[character], len(character.encode())) for character in CHARACTERS}
    last_of_kind = {kinds[character]: character for character in CHARACTERS if character not in unsettled}
    return {character: last_of_kind[kinds[character]] for character in unsettled}


def numeric() -> set[str]:
    candidates = (character for character in CHARACTERS if unicodedata2.category(character) not in ("Cn", "Co"))
    splitter = pre_tokenizers.Digits(individual_digits=True)
    return {character for character in candidates if len(splitter.pre_tokenize_str(character * 2)) == 2}


def unknown_to_nfc() -> set[str]:
    decompose, found = normalizers.NFD().normalize_str, {HANGUL_BEFORE_FINALS}
    for character in CHARACTERS:
        parts = unicodedata2.normalize("NFD", character)
        if parts != character and decompose(character) != parts:
            found |= {character, parts[0]}
        # These two marks have the highest and the lowest combining class.
        probe = f"\u0345{character}\u0334"
        if unicodedata2.combining(character) and decompose(probe) != unicodedata2.normalize("NFD", probe):
            found.add(character)
    return found


def print_table(name: str, characters: Iterable[str], values: dict[str, str] | None = None) -> None:
    ranges: list[list[int]] = []
    for code in sorted(map(ord, characters)):
        value = ord(values[chr(code)]) if values else 0
        if ranges and ranges[-1][1:] == [code - 1, value]:
            ranges[-1][1] = code
        else:
            ranges.append([code, code, value])
    rows = ("{" + ", ".join(f"0x{number:X}" if number else "0" for number in row) + "}" for row in ranges)
    print(f"\nstatic const olk_code_range {name}[] = {{{', '.join(rows)}}};")
    print(f"const olk_code_table olk_{name}_table = {{{name}, {len(ranges)}}};")


def main() -> None:
    versions = f"tokenizers {tokenizers.__version__} and Unicode {unicodedata2.unidata_version}"
    print(f'/* Made by make_unicode_tables.py from {versions}. */\n#include "io/tokenizer/unicode.h"')
    replacements = stand_ins()
    print_table("stand_in", replacements, replacements)
    print_table("numeric", numeric())
    print_table("punctuation", removed_by(pre_tokenizers.Punctuation("removed")))
    print_table("unknown_to_nfc", unknown_to_nfc())


if __name__ == "__main__":
    main()
