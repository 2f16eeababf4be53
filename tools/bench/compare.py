"""Times `oarlock train` and PyTorch by turns on this machine's processor, and prints their ratio.

Both sides train the same model from random weights on random tokens, with AdamW and clipping and without dropout.
Run it on an idle machine, with a Python that has torch and transformers.
"""

import argparse
import json
import os
import platform
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
WARM_UP_STEPS = 2  # in which PyTorch compiles, and both sides first touch their memory
TORCH_MODES = ("eager", "compiled")


@dataclass(frozen=True)
class Setup:
    model: Path
    oarlock: Path
    launcher: str
    ranks: int
    threads: int
    batch: int
    seq_len: int
    steps: int
    rounds: int
    dtype: list[str]
    torch: list[str]


@dataclass(frozen=True)
class Timing:
    tokens_per_s: float
    peak_rss_mib: float


def describe_processor() -> tuple[str, bool]:
    """Its name, and whether it has bf16 instructions."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    fields = {name.strip(): value.strip() for name, _, value in lines}
    return fields.get("model name", platform.machine()), "avx512_bf16" in fields.get("flags", "").split()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not above zero")
    return int(text)


def parse_setup(has_bf16: bool) -> Setup:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("model", type=Path, help="a Hugging Face folder; only its config.json is read")
    parser.add_argument("--oarlock", type=Path, default=HERE.parents[1] / "build/bin/oarlock", help="the command")
    parser.add_argument("--launcher", default="mpirun --bind-to none", help="unbound, as PyTorch's ranks are")
    parser.add_argument("--ranks", type=positive, default=2, help="data-parallel processes")
    parser.add_argument("--threads", type=positive, default=1, help="for each rank")
    parser.add_argument("--batch", type=positive, default=8, help="rows a step, over all ranks")
    parser.add_argument("--seq-len", type=positive, default=256, help="tokens a row")
    parser.add_argument("--steps", type=positive, default=6, help=f"timed in a run, after {WARM_UP_STEPS} that are not")
    parser.add_argument("--rounds", type=positive, default=3, help="runs of each side")
    dtypes = ["f32", "bf16"] if has_bf16 else ["f32"]
    parser.add_argument("--dtype", nargs="+", choices=dtypes, default=dtypes, help="of those that this processor has")
    parser.add_argument("--torch", nargs="+", choices=TORCH_MODES, default=TORCH_MODES, help="the modes to try")
    setup = Setup(**vars(parser.parse_args()))
    if not (setup.model / "config.json").is_file():
        parser.error(f"{setup.model} has no config.json")
    if not setup.oarlock.is_file():
        parser.error(f"there is no {setup.oarlock}: build it, or name it with --oarlock")
    if setup.batch % setup.ranks:
        parser.error(f"PyTorch needs --batch ({setup.batch}) to be a multiple of --ranks ({setup.ranks})")
    return setup


def write_inputs(setup: Setup, folder: Path) -> None:
    """A model without weights, which both sides then draw at random, and enough tokens for one run."""
    (folder / "model").mkdir()
    config = Path(shutil.copy(setup.model / "config.json", folder / "model"))
    vocabulary = json.loads(config.read_bytes())["vocab_size"]
    count = (WARM_UP_STEPS + setup.steps) * setup.batch * setup.seq_len + 1
    np.save(folder / "tokens.npy", np.random.default_rng(0).integers(vocabulary, size=count, dtype=np.int32))


def time_side(setup: Setup, side: str, dtype: str, folder: Path) -> Timing:
    """Runs "oarlock" or one of PyTorch's modes. They take the same options, and write the same metrics."""
    if side == "oarlock":
        command = [*shlex.split(setup.launcher), "-np", str(setup.ranks), str(setup.oarlock.resolve()), "train"]
        command += ["--device", "cpu"]
    else:
        command = [sys.executable, str(HERE / "torch_train.py"), "--ranks", str(setup.ranks), "--mode", side]
    with tempfile.TemporaryDirectory(dir=folder) as out, tempfile.TemporaryFile("w+") as log:
        command += ["--model", str(folder / "model"), "--data", str(folder / "tokens.npy"), "--out", out]
        command += ["--batch", str(setup.batch), "--seq-len", str(setup.seq_len), "--dtype", dtype]
        command += ["--steps", str(WARM_UP_STEPS + setup.steps)]
        environment = {**os.environ, "OMP_NUM_THREADS": str(setup.threads)}
        with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            # The peak that wait4 gives is that of the largest descendant, which is a rank.
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{log.read()}\nThis failed: {shlex.join(command)}")
        records = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    rates = [record["tokens_per_s"] for record in records if "tokens_per_s" in record]
    return Timing(statistics.median(rates[WARM_UP_STEPS:]), usage.ru_maxrss / 1024)


def with_spread(values: list[float], style: str) -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def print_table(dtype: str, timings: dict[str, list[Timing]]) -> None:
    rates = {side: [run.tokens_per_s for run in runs] for side, runs in timings.items()}
    peaks = {side: max(run.peak_rss_mib for run in runs) for side, runs in timings.items()}
    print(f"\n{dtype:<18}{'tokens/s, median (range)':<32}peak RSS of a rank")
    for side in timings:
        name = side if side == "oarlock" else f"PyTorch {side}"
        print(f"{name:<18}{with_spread(rates[side], ',.0f'):<32}{peaks[side]:,.0f} MiB")
    best = max((side for side in timings if side != "oarlock"), key=lambda side: statistics.median(rates[side]))
    ratios = [ours / theirs for ours, theirs in zip(rates["oarlock"], rates[best], strict=True)]
    print(f"{'ratio to ' + best:<18}{with_spread(ratios, '.2f'):<32}{peaks['oarlock'] / peaks[best]:.2f}", flush=True)


def main() -> None:
    processor, has_bf16 = describe_processor()
    setup = parse_setup(has_bf16)
    print(f"{processor}, {'with' if has_bf16 else 'without'} bf16 instructions")
    print(f"{setup.model.resolve().name}: {setup.batch} rows of {setup.seq_len} tokens a step")
    print(f"ranks: {setup.ranks}, threads a rank: {setup.threads}, rounds: {setup.rounds}", flush=True)
    with tempfile.TemporaryDirectory(prefix="oarlock-bench-") as folder:
        write_inputs(setup, Path(folder))
        for dtype in setup.dtype:
            timings: dict[str, list[Timing]] = {side: [] for side in ("oarlock", *setup.torch)}
            for number in range(1, setup.rounds + 1):
                for side, runs in timings.items():
                    runs.append(time_side(setup, side, dtype, Path(folder)))
                    print(f"{dtype}, round {number}, {side}: {runs[-1].tokens_per_s:,.0f} tokens/s", file=sys.stderr)
            print_table(dtype, timings)


if __name__ == "__main__":
    main()
