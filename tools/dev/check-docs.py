#!/usr/bin/env python3
"""Checks that what the documentation points at exists.

In Markdown pages that means relative links, their anchors, the repository paths that the text names, and each name
that it places in a file, as in "`main` in `tools/cli/main.c`". In all other files it means the pages that comments and
messages cite. The argument is the repository's root, by default this one.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A path in the text counts as the repository's if it starts with one of these.
SOURCE_FOLDERS = r"\.ci|cmake|comm|docs|examples|include|io|job|models|ops|runtime|scheduler|tests|tools|train|util"
# Test data holds other projects' text, and the test of this script cites pages that do not exist.
NOT_CHECKED = ("tests/tools/stored/", "tests/system/docs/")

CODE_BLOCK = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ +(.*)", re.MULTILINE)
LINK = re.compile(r"\]\(([^)\s:]+)\)")  # without a colon, which leaves out URLs
SOURCE_PATH = re.compile(rf"(?<![\w./$-])(?:{SOURCE_FOLDERS})/[\w./*-]*")
NAME_IN_FILE = re.compile(rf"`(\w+)`\s+in\s+`((?:{SOURCE_FOLDERS})/[\w./-]+\.\w+)`")
CITED_PAGE = re.compile(r"(?<![\w./-])docs/[\w/-]+\.md(?:#[\w-]+)?")


def read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace")


def without_code_blocks(text: str) -> str:
    """Blanks the fenced blocks, and keeps the line numbers."""
    return CODE_BLOCK.sub(lambda block: "\n" * block[0].count("\n"), text)


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives the page's headings. It numbers those that repeat, from the second on."""
    found: set[str] = set()
    for heading in HEADING.findall(without_code_blocks(read(page))):
        words = re.sub(r"[^\w -]", "", LINK.sub("", heading).lower()).replace(" ", "-")
        anchor, repeats = words, 0
        while anchor in found:
            repeats += 1
            anchor = f"{words}-{repeats}"
        found.add(anchor)
    return found


def link_exists(link: str, folder: Path, page: Path) -> bool:
    """The link's path starts from `folder`. A link that is only an anchor leads into `page`."""
    path, _, anchor = link.partition("#")
    target = folder / path if path else page
    if anchor:
        return target.is_file() and anchor in anchors(target)
    return target.exists()


def path_exists(path: str, root: Path) -> bool:
    """The path may have wildcards, and the full stop of its sentence."""
    return any(root.glob(path.rstrip("./")))


def missing_from_page(page: Path, root: Path) -> Iterator[re.Match[str]]:
    text = read(page)
    for link in LINK.finditer(without_code_blocks(text)):
        if not link_exists(link[1], page.parent, page):
            yield link
    for path in SOURCE_PATH.finditer(LINK.sub("]", text)):
        if not path_exists(path[0], root):
            yield path
    for name in NAME_IN_FILE.finditer(text):
        file = root / name[2]
        if file.is_file() and not re.search(rf"\b{name[1]}\b", read(file)):
            yield name


def missing_from_source(file: Path, root: Path) -> Iterator[re.Match[str]]:
    for citation in CITED_PAGE.finditer(read(file)):
        if not link_exists(citation[0], root, file):
            yield citation


def files_to_check(root: Path) -> Iterator[Path]:
    folders = (folder for folder in root.iterdir() if re.fullmatch(SOURCE_FOLDERS, folder.name))
    in_folders = (file for folder in folders for file in folder.rglob("*"))
    for file in sorted([*root.glob("*.md"), *in_folders]):
        if file.is_file() and file.suffix != ".pyc" and not file.relative_to(root).as_posix().startswith(NOT_CHECKED):
            yield file


def main() -> None:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[2]
    problems = []
    for file in files_to_check(root):
        find_missing = missing_from_page if file.suffix == ".md" else missing_from_source
        for match in find_missing(file, root):
            line = match.string.count("\n", 0, match.start()) + 1
            problems.append(f"{file.relative_to(root)}:{line}: {match[0].strip(']()')} does not exist")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
