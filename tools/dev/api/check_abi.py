#!/usr/bin/env python3
"""Checks that programs built against the baseline still work with a build's library. Needs abigail-tools.

The library needs no debugging information. What is compared is a stand-in, compiled here from the headers, that has
the library's soname and exported functions and nothing private.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from headers import Item, exported_names, is_sized, read_headers

HERE = Path(__file__).resolve().parent
NO_MACHINE = ["--no-architecture", "--no-comp-dir-path", "--no-corpus-path", "--no-elf-needed", "--no-show-locs"]


def loose_constants(items: list[Item]) -> list[str]:
    """Values that programs have compiled in, though no function's types lead to them. Limits may grow."""
    enumerators = [part.name for item in items if item.kind == "enum" and not item.name for part in item.parts]
    numbers = [item.name for item in items if re.fullmatch(r"#define \w+ \(?-?\d+\)?", item.text)]
    return enumerators + [name for name in numbers if not re.search("_MAX_|_VERSION_", name)]


def stand_in_source(items: list[Item], exported: set[str]) -> str:
    functions = {item.name: item for item in items if item.text.startswith("OLK_API")}
    if strays := sorted(name for name in exported if name not in functions or not name.startswith("olk_")):
        sys.exit(f"exported, but not an olk_ function of the headers: {', '.join(strays)}")
    if missing := sorted(functions.keys() - exported):
        sys.exit(f"in the headers, but not exported: {', '.join(missing)}")
    constants = "".join(f"value_of_{name} = {name}, " for name in loose_constants(items))
    lines = ['#include "oarlock.h"', f"enum constants {{ {constants} }} constants;"]
    for name, function in functions.items():
        parameters = ", ".join(part.text for part in function.parts) or "void"
        lines.append(f"{function.type} {name}({parameters}) {{ __builtin_trap(); }}")
    return "\n".join(lines) + "\n"


def describe(items: list[Item], include: Path, library: Path, scratch: Path) -> str:
    (scratch / "api.c").write_text(stand_in_source(items, exported_names(library)))
    soname = re.findall(r"SONAME +(\S+)", subprocess.check_output(["objdump", "-p", library], text=True))[0]
    options = ["-std=c11", "-g", "-shared", "-fPIC", f"-I{include.resolve()}", f"-Wl,-soname,{soname}"]
    subprocess.run(["gcc", *options, "api.c", "-o", "api.so"], cwd=scratch, check=True)
    return subprocess.check_output(["abidw", *NO_MACHINE, "--type-id-style", "hash", "api.so"], cwd=scratch, text=True)


def drop_growth(current: ElementTree.Element, baseline: ElementTree.Element, name: str) -> None:
    """Cuts a sized struct back to its old size, which is all that the library takes from an old program.

    A suppression would also hide the struct's other changes, and a member that was put in its old padding.
    """
    path = f".//class-decl[@name='{name}'][@size-in-bits]"
    old, new = baseline.find(path), current.find(path)
    if old is None or new is None:
        return
    old_bits = int(old.attrib["size-in-bits"])
    for member in new.findall("data-member"):
        if int(member.attrib["layout-offset-in-bits"]) >= old_bits:
            new.remove(member)
    new.set("size-in-bits", str(min(old_bits, int(new.attrib["size-in-bits"]))))


def drop_new_enumerators(current: ElementTree.Element, baseline: ElementTree.Element) -> None:
    """They are all that may pass of what abidiff calls harmless, which includes an int that becomes a float."""
    known = {enumerator.get("name") for enumerator in baseline.iter("enumerator")}
    for enum in current.iter("enum-decl"):
        for enumerator in enum.findall("enumerator"):
            if enumerator.get("name") not in known:
                enum.remove(enumerator)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, nargs="?", default=Path("build"), help="the folder with lib/liboarlock.so")
    parser.add_argument("--include", type=Path, default=HERE.parents[2] / "include", help="its headers")
    parser.add_argument("--baseline", type=Path, default=HERE / "liboarlock.abi")
    parser.add_argument("--renew", action="store_true", help="make this build the baseline")
    options = parser.parse_args()
    library = options.build / "lib/liboarlock.so"
    if not library.exists():
        parser.error(f"there is no {library}: build it first")

    items = read_headers(options.include)
    with tempfile.TemporaryDirectory() as scratch:
        description = describe(items, options.include, library, Path(scratch))
        if options.renew:
            options.baseline.write_text(description)
            return 0
        current, baseline = ElementTree.fromstring(description), ElementTree.parse(options.baseline).getroot()
        for struct in filter(is_sized, items):
            drop_growth(current, baseline, struct.name)
        drop_new_enumerators(current, baseline)
        trimmed = Path(scratch, "current.abi")
        # abidiff takes a file for its own only if the root's attributes have single quotes.
        trimmed.write_text(ElementTree.tostring(current, encoding="unicode").replace('"', "'"))
        command = ["abidiff", "--no-default-suppression", "--harmless", "--no-added-syms", options.baseline, trimmed]
        comparison = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if comparison.returncode == 0:
        print("ABI: compatible with the baseline")
        return 0
    print(comparison.stdout, end="")
    print("ABI: this breaks programs built against the baseline; see docs/contributing/development.md")
    return 1


if __name__ == "__main__":
    sys.exit(main())
