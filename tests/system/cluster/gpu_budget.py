#!/usr/bin/env python3
"""Usage: gpu_budget.py BUILD_FOLDER [PART...]

Runs the gpu tests of gpu-check.sh's multi-rank parts on the simulator, and counts their launches and NCCL
communicators. Fails if those would take a test over its time limit, or a part over its own.
See docs/contributing/gpu-check.md.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

START_UP_SECONDS = 5
PART_SECONDS = 570
PARTS = ["ranks", "training", "faults", "commands"]
GPU_CHECK = Path(__file__).resolve().parents[3] / "tools/gpu-check.sh"


def tests_of(build: Path, part: str) -> list[dict[str, Any]]:
    names = subprocess.check_output([GPU_CHECK, "--list", part], env={**os.environ, "BUILD_DIR": str(build)}, text=True)
    listing = json.loads(subprocess.check_output(["ctest", "--test-dir", build, "--show-only=json-v1"]))
    tests = [test for test in listing["tests"] if test["name"] in names.split()]
    return [test | {entry["name"]: entry["value"] for entry in test["properties"]} for test in tests]


def count_start_ups(build: Path, test: dict[str, Any]) -> tuple[int, int]:
    """Returns rank 0's launches and communicators. The ranks start theirs at the same time."""
    environment = dict(os.environ) | dict(entry.split("=", 1) for entry in test["ENVIRONMENT"])
    environment.update(OARLOCK_CUDA_PLUGIN=str(build / "lib/liboarlock_cuda_sim.so"), OARLOCK_SIM_ORDER="late")
    if "OARLOCK_TEST_GPU_TOOLS" in environment:
        plugin = str(build / "lib/libembedded_sim.so")
        environment.update(OARLOCK_CUDA_PLUGIN=plugin, OARLOCK_TEST_GPU_TOOLS=plugin)
    _gpu_guard, *command = test["command"]
    with tempfile.NamedTemporaryFile("r") as counts:
        environment["OARLOCK_SIM_COUNTS"] = counts.name
        subprocess.run(
            command,
            env=environment,
            cwd=test["WORKING_DIRECTORY"],
            capture_output=True,
            check=True,
            timeout=test["TIMEOUT"],
        )
        started = [process["communicators"] for process in map(json.loads, counts) if process["rank"] == 0]
    # A job that a fatal error ends leaves no counts.
    return (len(started), sum(started)) if started else (1, 1)


def report(what: str, seconds: int, limit: float) -> bool:
    print(f"{what}: {seconds} of {limit:.0f} s{'' if seconds <= limit else ', TOO LONG'}", flush=True)
    return seconds <= limit


def part_fits(build: Path, part: str) -> bool:
    total, fits = 0, True
    for test in tests_of(build, part):
        try:
            launches, communicators = count_start_ups(build, test)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as failure:
            output = (failure.stdout or b"") + (failure.stderr or b"")
            print(f"{output.decode(errors='replace')}\n  {test['name']} FAILED on the simulator, and is not counted")
            fits = False
            continue
        seconds = START_UP_SECONDS * (launches + communicators)
        fits &= report(
            f"  {test['name']}, {launches} launches, {communicators} communicators", seconds, test["TIMEOUT"]
        )
        total += seconds
    return report(part, total, PART_SECONDS) and fits


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    verdicts = [part_fits(Path(sys.argv[1]).resolve(), part) for part in sys.argv[2:] or PARTS]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
