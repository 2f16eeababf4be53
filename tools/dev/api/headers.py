"""Reads the public headers' declarations and comments, for the reference, the ABI check and the sweep of bad calls."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

COMMENT = r"/\*.*?\*/"
PIECE = re.compile(rf"(?P<blank>\n[ \t]*(?=\n))|(?P<comment>{COMMENT})|(?P<directive>#(?:\\\n|[^\n])*)|\S", re.S)
SAME_LINE_COMMENT = re.compile(rf"[ \t]*{COMMENT}", re.S)
CPLUSPLUS = re.compile(r"^#ifdef __cplusplus\n.*?^#(?:else\n(.*?)^#)?endif\n", re.S | re.M)
SHAPES = {
    "function": r"(?:OLK_API|static inline) (?P<type>[^(]*?) ?(?P<name>\w+)\((?P<body>.*?)\)(?: __attr.*| \{.*|;)",
    "struct": r"typedef struct \w+ \{(?P<body>.*)\} (?P<name>\w+);",
    "enum": r"(?:typedef )?enum (?:\w+ )?\{(?P<body>.*)\} ?(?P<name>\w*);",
    "handle": r"typedef struct \w+ (?P<name>\w+);",
    "callback": r"typedef (?P<type>[^(]*?) ?(?P<name>\w+)\((?P<body>.*)\);",
    "macro": r"#define (?P<name>\w+)(?P<body>.*)",
}


@dataclass
class Item:
    """A declaration or one of its parts: a parameter, a member or an enumerator."""

    kind: str  # one of SHAPES, "part", "other", or "note" for a comment that stands alone
    name: str = ""
    type: str = ""  # a function's is its result's, and a member's has its array bounds
    text: str = ""  # in one line, with no comments
    comment: str = ""  # shared by a run of declarations with no blank line between
    parts: list[Item] = field(default_factory=list)


def comment_text(comment: str) -> str:
    return re.sub(r"\n[ \t]*\* ?", "\n", comment[2:-2]).strip()


def one_line(text: str) -> str:
    return " ".join(re.sub(COMMENT, "", text, flags=re.S).replace("\\\n", " ").split())


def statement_end(text: str, start: int, ending: str) -> int:
    depth = 0
    for token in re.compile(rf"{COMMENT}|[(){{}};,]", re.S).finditer(text, start):
        depth += (token[0] in "({") - (token[0] in ")}")
        if depth == 0 and (token[0] == ending or token[0] == "}" and text.startswith("static", start)):
            return token.end()
    return len(text)


def statements(text: str, ending: str) -> Iterator[tuple[str, str]]:
    """Each statement with its comment, and each comment that stands alone with no statement."""
    position, comment, heading, is_used, follows_blank = 0, "", "", True, True
    while piece := PIECE.search(text, position):
        position = piece.end()
        if piece["blank"] or piece["comment"]:
            if not is_used:
                yield "", comment
            comment, is_used = (comment_text(piece[0]), False) if piece["comment"] else ("", True)
            heading, follows_blank = comment if follows_blank else "", bool(piece["blank"])
            continue
        if not piece["directive"]:
            position = statement_end(text, piece.start(), ending)
        statement = text[piece.start() : position]
        if after := SAME_LINE_COMMENT.match(text, position):
            statement, position = statement + after[0], after.end()
        own = re.search(r"/\*(?:(?!/\*).)*\*/(?=\s*$)", statement, re.S)
        # A comment on the same line replaces the one above, unless that heads the whole paragraph.
        yield statement, f"{comment_text(own[0])}\n\n{heading}".strip() if own else comment
        is_used, follows_blank = True, False


def variables(text: str, comment: str = "") -> Iterator[Item]:
    """Those that one parameter or line of members declares."""
    if pointer := re.search(r"\(\*(\w+)\)", text):
        yield Item("part", pointer[1], text.replace(pointer[0], "(*)"), text, comment)
    elif first := re.fullmatch(r"(.*?) ?((?:\*(?:const )?)*\w+(?:\[[^]]*\])*(?:, .*)?)", text):
        for declarator in first[2].split(", "):
            stars, name, bounds = re.findall(r"(.*?)(\w+)((?:\[[^]]*\])*)$", declarator)[0]
            kind = f"{first[1]} {stars}".strip() + bounds
            yield Item("part", name, kind, f"{first[1]} {declarator}".strip(), comment)


def parts_of(kind: str, body: str) -> Iterator[Item]:
    if kind in ("function", "callback"):
        for parameter in re.split(r", (?![^()]*\))", body):
            if parameter in ("OLK_SITE", "..."):
                yield Item("part", text=parameter)
            elif parameter != "void":
                yield from variables(parameter)
    elif kind in ("struct", "enum"):
        for statement, comment in statements(body, ";" if kind == "struct" else ","):
            text = one_line(statement).rstrip(";,")
            if text and kind == "enum":
                yield Item("part", text.split()[0], "", text, comment)
            elif text:
                yield from variables(text, comment)


def read_header(path: Path) -> list[Item]:
    """As C sees it, without the include guard. The first item is the note that opens the file."""
    items = []
    text = re.sub(r"^#ifndef (\w+)\n#define \1\n", "\n", path.read_text(encoding="utf-8"), count=1, flags=re.M)
    for statement, comment in statements(CPLUSPLUS.sub(lambda both: both[1] or "", text), ";"):
        item = Item("other" if statement else "note", text=one_line(statement), comment=comment)
        for kind, shape in SHAPES.items():
            if found := re.fullmatch(shape, item.text):
                item.kind, item.name, item.type = kind, found["name"], found.groupdict().get("type", "")
                # A struct's or an enum's body is taken again, with its comments.
                braced = statement[statement.find("{") + 1 : statement.rfind("}")]
                item.parts = list(parts_of(kind, braced if item.type == "" else found["body"]))
                break
        items.append(item)
    return items


def read_headers(include: Path) -> list[Item]:
    return [item for path in sorted(include.rglob("*.h")) for item in read_header(path)]


def is_sized(struct: Item) -> bool:
    return struct.kind == "struct" and [part.text for part in struct.parts[:1]] == ["size_t size"]


def exported_names(library: Path) -> set[str]:
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--format=posix", library], text=True)
    return {line.split()[0] for line in listing.splitlines()}
