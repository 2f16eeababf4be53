"""What the tests on the PTX interpreter launched, from the files that OARLOCK_SIM_KERNELS named."""

import json
import re
import subprocess
from pathlib import Path
from typing import NamedTuple


class Launch(NamedTuple):
    """One with no threads says only that the plug-in has the kernel."""

    architecture: int
    symbol: str
    threads: int
    dynamic_shared_bytes: int


def read_launches(folder: Path) -> set[Launch]:
    return {Launch(**json.loads(line)) for log in folder.glob("*.jsonl") for line in log.read_text().splitlines()}


def kernel_names(symbols: list[str]) -> dict[str, str]:
    """Short names, such as add_kernel<vector_access<bf16,8>>."""
    lines = subprocess.run(
        ["c++filt", "--no-params"], input="\n".join(symbols), capture_output=True, text=True, check=True
    )
    plain = lines.stdout.replace("unsigned short", "bf16").splitlines()
    return {symbol: re.sub(r"(?<=[,>]) ", "", plain[i]) for i, symbol in enumerate(symbols)}
