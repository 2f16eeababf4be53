"""Usage: budgets.py CUOBJDUMP LIBRARY LOGS NVCC_VERSION. Holds the plug-in's machine code to budgets.txt."""

import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import sass
from launches import Launch, kernel_names, read_launches

HOPPER, BLACKWELL = 90, 100


class Budget(NamedTuple):
    pattern: str
    block: str  # THREADS+DYNAMIC_SHARED_BYTES, or "largest"
    loop: str
    instructions: int
    blackwell_instructions: int
    mufu: int
    warps: dict[int, int]  # by architecture


def read_budgets() -> tuple[str, list[Budget]]:
    lines = (Path(__file__).parent / "budgets.txt").read_text().splitlines()
    (_, version), header, *rows = (line.split() for line in lines if line and not line.startswith("#"))
    architectures = [int(word.removeprefix("sm_")) for word in header[5:]]
    budgets = []
    for pattern, block, loop, instructions, mufu, *warps in rows:
        by_architecture = {architectures[i]: int(count) for i, count in enumerate(warps)}
        limits = [int(count) for count in instructions.split("/")]
        budgets.append(Budget(pattern, block, loop, limits[0], limits[-1], int(mufu), by_architecture))
    return version, budgets


def budgeted_launches(budget: Budget, launches: set[Launch], names: dict[str, str], architecture: int) -> list[Launch]:
    """One for each kernel in the row that this GPU ran. If it ran none, it is taken to run Hopper's."""
    own = [launch for launch in launches if launch.threads and fnmatchcase(names[launch.symbol], budget.pattern)]
    own.sort(key=lambda launch: (launch.threads, launch.dynamic_shared_bytes))
    largest = {launch.symbol: launch for launch in own}
    here, on_hopper = ({each.symbol for each in own if each.architecture == gpu} for gpu in (architecture, HOPPER))
    symbols = sorted(here or on_hopper)
    if budget.block == "largest":
        return [largest[symbol] for symbol in symbols]
    return [Launch(architecture, symbol, *map(int, budget.block.split("+"))) for symbol in symbols]


def check(program: str, library: str, architecture: int, launches: set[Launch], budgets: list[Budget]) -> Iterator[str]:
    """Prints what each kernel takes, and yields what is over its budget."""
    resources = sass.read_resources(program, library, architecture)
    names = kernel_names(list({launch.symbol for launch in launches}))
    rows = [(budget, budgeted_launches(budget, launches, names, architecture)) for budget in budgets]
    code = sass.read_code(program, library, architecture, [launch.symbol for _, row in rows for launch in row])
    for budget, row in rows:
        if not row:
            yield f"no kernel like {budget.pattern} was launched"
        most = budget.blackwell_instructions if architecture >= BLACKWELL else budget.instructions
        for launch in row:
            loop = sass.hot_loop(code[launch.symbol], innermost=budget.loop == "inner")
            mufu = sum(instruction.opcode == "MUFU" for instruction in loop)
            blocks = sass.resident_blocks(architecture, resources[launch.symbol], launch)
            warps = blocks * launch.threads // 32
            kernel = f"sm_{architecture} {names[launch.symbol]}"
            print(f"{kernel:85} {len(loop):5} instructions {mufu:3} MUFU {blocks:2} blocks {warps:2} warps")
            if len(loop) > most:
                yield f"{kernel} has {len(loop)} instructions in its hot loop, over {most}"
            if len(loop) < min(most, budget.instructions) / 2:
                yield f"{kernel} has only {len(loop)} instructions in its hot loop, so its budget is out of date"
            if mufu > budget.mufu:
                yield f"{kernel} has {mufu} MUFU in its hot loop, over {budget.mufu}"
            if warps < budget.warps[architecture]:
                yield (
                    f"{kernel} has {warps} warps on a multiprocessor, under {budget.warps[architecture]}: "
                    f"{blocks} x {launch.threads} threads, with {resources[launch.symbol].registers} registers and "
                    f"{resources[launch.symbol].shared_bytes + launch.dynamic_shared_bytes} bytes of shared memory"
                )


def main(program: str, library: str, logs: str, nvcc_version: str) -> int:
    version, budgets = read_budgets()
    built = [each for each in sass.MULTIPROCESSORS if each in sass.architectures(program, library, "elf")]
    if not nvcc_version.startswith(version + ".") or not built:
        print(f"skipped: the budgets are for nvcc {version} and the architectures {list(sass.MULTIPROCESSORS)}")
        return 77
    launches = read_launches(Path(logs))
    failures = [failure for each in built for failure in check(program, library, each, launches, budgets)]
    for failure in failures:
        print("FAILED:", failure)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
