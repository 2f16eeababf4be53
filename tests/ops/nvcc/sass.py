"""A library's machine code, through cuobjdump, and what it allows on each GPU."""

import re
import subprocess
from typing import NamedTuple

from launches import Launch


class Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int


# From the CUDA programming guide's table of compute capabilities, and cuda_occupancy.h.
MULTIPROCESSORS = {
    80: Multiprocessor(64, 32, 164),
    89: Multiprocessor(48, 24, 100),
    90: Multiprocessor(64, 32, 228),
    100: Multiprocessor(64, 32, 228),
    120: Multiprocessor(48, 24, 100),
}
SCHEDULERS, REGISTERS_A_SCHEDULER, RESERVED_SHARED_BYTES = 4, 16384, 1024


class Resources(NamedTuple):
    registers: int
    shared_bytes: int  # static, with what the driver reserves


class Instruction(NamedTuple):
    address: int
    guard: str
    opcode: str
    operands: str


def cuobjdump(program: str, library: str, *options: str) -> str:
    return subprocess.run([program, *options, library], capture_output=True, text=True, check=True).stdout


def architectures(program: str, library: str, kind: str) -> set[int]:
    """Those for which it has machine code, if `kind` is elf, or PTX, if it is ptx."""
    return {int(number) for number in re.findall(r"\.sm_(\d+)\.", cuobjdump(program, library, f"--list-{kind}"))}


def read_resources(program: str, library: str, architecture: int) -> dict[str, Resources]:
    """By symbol."""
    text = cuobjdump(program, library, "--dump-resource-usage", f"--gpu-architecture=sm_{architecture}")
    found = {}
    for symbol, registers, shared in re.findall(r"Function (\w+):\s+REG:(\d+) .* SHARED:(\d+)", text):
        # From Hopper on, a kernel that uses shared memory counts the reserved part as its own.
        counted = architecture >= 90 and int(shared) > 0
        found[symbol] = Resources(int(registers), int(shared) + (0 if counted else RESERVED_SHARED_BYTES))
    return found


def read_code(program: str, library: str, architecture: int, symbols: list[str]) -> dict[str, list[Instruction]]:
    text = cuobjdump(
        program, library, "--dump-sass", f"--gpu-architecture=sm_{architecture}", "--function=" + ",".join(symbols)
    )
    line = re.compile(r"^ +/\*(\w+)\*/ +(@\S+)? *(\w+)(.*);", re.MULTILINE)
    return {
        part.split()[0]: [Instruction(int(address, 16), *rest) for address, *rest in line.findall(part)]
        for part in text.split("Function : ")[1:]
    }


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def resident_blocks(architecture: int, resources: Resources, launch: Launch) -> int:
    limits = MULTIPROCESSORS[architecture]
    warps_by_registers = REGISTERS_A_SCHEDULER // round_up(32 * resources.registers, 256) * SCHEDULERS
    by_shared = limits.shared_kib * 1024 // round_up(resources.shared_bytes + launch.dynamic_shared_bytes, 128)
    return min(min(warps_by_registers, limits.warps) * 32 // launch.threads, by_shared, limits.blocks)


def hot_loop(code: list[Instruction], innermost: bool) -> list[Instruction]:
    """The longest loop, or the longest with no other in it. It runs from a branch's target to that branch.

    Rare paths lie after the kernel's end, and their branches back are no loops.
    """
    end = max((each.address for each in code if each.opcode == "EXIT" and not each.guard), default=code[-1].address)
    loops = [
        (target, each.address)
        for each in code
        if each.opcode == "BRA" and each.address <= end
        if (target := int(each.operands.split()[-1], 16)) < each.address
    ]
    if innermost:
        loops = [(first, last) for first, last in loops if not any(first < a and b < last for a, b in loops)]
    first, last = max(loops, key=lambda loop: loop[1] - loop[0], default=(0, code[-1].address))
    return [each for each in code if first <= each.address <= last]
