"""What the benchmarks of training share: their options and inputs, and one measured run of a trainer."""

import argparse
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Setup:
    model: Path
    oarlock: Path
    launcher: str
    ranks: int
    threads: int
    batch: int
    seq_len: int

    def oarlock_command(self, zero: int) -> list[str]:
        launcher = [*shlex.split(self.launcher), "-np", str(self.ranks)]
        options = ["--device", "cpu", "--zero", str(zero), "--save-every", "0"]
        return [*launcher, str(self.oarlock.resolve()), "train", *options]

    def step_options(self, inputs: Path, dtype: str) -> list[str]:
        """For `oarlock train` or torch_train.py."""
        files = ["--model", str(inputs / "model"), "--data", str(inputs / "tokens.npy")]
        return [*files, "--batch", str(self.batch), "--seq-len", str(self.seq_len), "--dtype", dtype]

    def describe(self) -> str:
        work = f"{self.model.resolve().name}: {self.batch} sequences of {self.seq_len} tokens a step"
        return f"{work}\nranks: {self.ranks}, threads a rank: {self.threads}"


@dataclass(frozen=True)
class Run:
    steps: list[dict[str, Any]]  # their lines of metrics.jsonl
    peak_rss: int  # bytes of the largest rank, from its start to its exit


def describe_processor() -> tuple[str, bool]:
    """Its name, and whether it has bf16 instructions."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    fields = {name.strip(): value.strip() for name, _, value in lines}
    return fields.get("model name", platform.machine()), "avx512_bf16" in fields.get("flags", "").split()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not above zero")
    return int(text)


def make_parser(description: str | None, ranks: int, batch: int, seq_len: int) -> argparse.ArgumentParser:
    """A parser with the options of a Setup, and these defaults."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("model", type=Path, help="a Hugging Face folder; only its config.json is read")
    parser.add_argument("--oarlock", type=Path, default=HERE.parents[1] / "build/bin/oarlock", help="the command")
    parser.add_argument("--launcher", default="mpirun --bind-to none", help="which should leave the ranks unbound")
    parser.add_argument("--ranks", type=positive, default=ranks, help="data-parallel processes")
    parser.add_argument("--threads", type=positive, default=1, help="for each rank")
    parser.add_argument("--batch", type=positive, default=batch, help="the global batch size, in sequences")
    parser.add_argument("--seq-len", type=positive, default=seq_len, help="sequence length")
    return parser


def check_setup(parser: argparse.ArgumentParser, setup: Setup) -> None:
    if not (setup.model / "config.json").is_file():
        parser.error(f"{setup.model} has no config.json")
    if not setup.oarlock.is_file():
        parser.error(f"there is no {setup.oarlock}: build it, or name it with --oarlock")


@contextmanager
def temporary_inputs(setup: Setup, steps: int) -> Iterator[Path]:
    """A folder with a model whose weights the trainer draws at random, and enough tokens for one run."""
    with tempfile.TemporaryDirectory(prefix="oarlock-bench-") as name:
        folder = Path(name)
        (folder / "model").mkdir()
        config = Path(shutil.copy(setup.model / "config.json", folder / "model"))
        vocabulary = json.loads(config.read_bytes())["vocab_size"]
        count = steps * setup.batch * setup.seq_len + 1
        np.save(folder / "tokens.npy", np.random.default_rng(0).integers(vocabulary, size=count, dtype=np.int32))
        yield folder


def measure(
    setup: Setup,
    trainer: list[str],
    inputs: Path,
    dtype: str,
    steps: int,
    watch: Callable[[int, Path], None] | None = None,
) -> Run:
    """Runs `oarlock train`. `watch` is given the launcher's process id, and the file that the metrics go to."""
    with tempfile.TemporaryDirectory(dir=inputs) as out, tempfile.TemporaryFile("w+") as log:
        command = [*trainer, *setup.step_options(inputs, dtype), "--steps", str(steps), "--out", out]
        environment = {**os.environ, "OMP_NUM_THREADS": str(setup.threads)}
        with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            if watch:
                watch(process.pid, Path(out, "metrics.jsonl"))
            # The peak that wait4 gives is that of the largest descendant, which is a rank.
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{log.read()}\nThis failed: {shlex.join(command)}")
        records = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    return Run([record for record in records if "event" not in record], usage.ru_maxrss * 1024)


def in_mib(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"
