#!/usr/bin/env python3
"""Usage: doxygen_filter.py HEADER

Prints a public header as Doxygen wants it: each declaration with its own copy of the comment above its run, and each
`olk_x_at` as the `olk_x` that callers write. What has no comment draws a warning from Doxygen.
"""

from __future__ import annotations

import re
import sys
import textwrap
from pathlib import Path

from headers import Item, is_sized, read_header, read_headers

INCLUDE = Path(__file__).resolve().parents[3] / "include"
SIZE_COMMENT = "The struct's size in the caller's build, which its initialiser sets."


def public_name(item: Item) -> str:
    return item.name.removesuffix("_at") if item.kind == "function" else item.name


class Filter:
    def __init__(self, path: Path) -> None:
        everything = read_headers(INCLUDE)
        self.path = path
        self.items = read_header(path)
        self.types = {item.name: item for item in everything if is_sized(item)}
        self.links = {public_name(item) for item in everything} | {header.name for header in INCLUDE.rglob("*.h")}
        self.links |= {part.name for item in everything if item.kind == "enum" for part in item.parts}

    def prose(self, text: str) -> str:
        """Escaped, with `code` set as such and the API's names as links."""
        text = re.sub(r'[\\@&<>#%"$]|--', r"\\\g<0>", text)
        text = re.sub(r"`([^`]+)`", r"<tt>\1</tt>", text)
        return re.sub(r"\b\w+(\.h\b)?", lambda word: self.link(word[0]), text)

    def link(self, word: str) -> str:
        return f'@ref {word} "{word}"' if word in self.links else word

    def paragraph(self, text: str) -> str:
        return f"@verbatim\n{textwrap.dedent(text)}\n@endverbatim" if text.startswith("  ") else self.prose(text)

    def block(self, comment: str, before: str = "", after: str = "") -> str:
        text = "\n\n".join(map(self.paragraph, comment.split("\n\n")))
        return f"/** {before}{text}{after}\n*/\n" if comment else ""

    def companions(self, item: Item) -> str:
        names = [public_name(other) for other in self.items if other.comment == item.comment and other.name]
        others = [name for name in dict.fromkeys(names) if name != public_name(item)]
        return f"\n\n@par Described with\n{', '.join(map(self.link, others))}" if others else ""

    def function(self, item: Item) -> str:
        parameters = ", ".join(part.text for part in item.parts if part.text != "OLK_SITE") or "void"
        site = f"\n\n@note A macro for <tt>{item.name}</tt>, which takes @ref OLK_SITE first."
        after = (site if item.name.endswith("_at") else "") + self.companions(item)
        is_freer = re.search("_(destroy|close)$", item.name) and self.companions(item)
        before = self.prose(f"Frees an {item.name.rsplit('_', 1)[0]}.\n\n") if is_freer else ""
        return f"{self.block(item.comment, before, after)}{item.type} {public_name(item)}({parameters});"

    def compound(self, item: Item) -> str:
        lines = []
        for part in item.parts:
            comment = SIZE_COMMENT if is_sized(item) and part is item.parts[0] else part.comment
            # Doxygen would pass an enumerator with no comment, but not a reference that leads nowhere.
            block = self.block(comment) or f"/** @ref missing_comment_on_{part.name} */\n"
            lines.append(block + part.text + (";" if item.kind == "struct" else ","))
        members = "\n".join(lines)
        return f"{self.block(item.comment)}{item.kind} {item.name} {{\n{members}\n}};"

    def macro(self, item: Item) -> str:
        initialised = item.name.removesuffix("_INIT").lower()
        if initialised in self.types and item.comment in ("", self.types[initialised].comment):
            return self.block(f"Initialises an {initialised} with its size and defaults.") + item.text
        return self.block(item.comment) + item.text

    def declaration(self, item: Item) -> str:
        if item.kind == "function":
            return self.function(item)
        if item.kind in ("struct", "enum"):
            return self.compound(item)
        if item.kind == "macro":
            return "" if "_at(OLK_HERE" in item.text else self.macro(item)
        is_left_out = re.match(r"#(if|elif|else|endif|include)|struct \w+;", item.text)
        return "" if is_left_out else self.block(item.comment) + item.text

    def main_page(self) -> str:
        rows = ""
        for header in sorted(INCLUDE.glob("oarlock/*.h")):
            summary = re.split(r"\.\s", read_header(header)[0].comment)[0].rstrip(".")
            rows += f"<tr><td>{self.link(header.name)}<td>{self.prose(summary)}\n"
        return self.block(
            self.items[0].comment, "@mainpage The C API\n", f"\n\n<table><tr><th>Header<th>Covers\n{rows}</table>"
        )

    def text(self) -> str:
        """A comment that stands alone heads a group of what follows it."""
        lines, closing, seen = [self.block(self.items[0].comment, before="@file\n")], "", set()
        for item in self.items[1:]:
            if item.kind == "note":
                lines += [closing, self.block(item.comment, before="@name\n"), "/** @{ */"]
                closing = "/** @} */"
            elif not item.name or item.name not in seen:  # a macro may have a definition for each case
                lines.append(self.declaration(item))
                seen.add(item.name)
        return "\n".join([*lines, closing, self.main_page() if self.path.name == "oarlock.h" else ""])


if __name__ == "__main__":
    print(Filter(Path(sys.argv[1])).text())
