"""Times `oarlock train` and PyTorch by turns on this machine's processor, and prints their ratios.

All sides train the same model from random weights on random tokens, with AdamW and clipping and without dropout.
Run it on an idle machine, with a Python that has torch and transformers.
"""

import statistics
import sys
from dataclasses import dataclass

from runs import (
    HERE,
    Run,
    Setup,
    check_setup,
    describe_processor,
    in_mib,
    make_parser,
    measure,
    positive,
    temporary_inputs,
)

WARM_UP_STEPS = 2  # in which PyTorch compiles, and all sides first touch their memory
TORCH_MODES = ("eager", "compiled")
TORCH_WRAPPERS = ("ddp", "fsdp2")


@dataclass(frozen=True)
class Contest(Setup):
    steps: int
    rounds: int
    dtype: list[str]
    zero: list[int]
    against: list[str]
    torch: list[str]

    def trainers(self) -> dict[str, list[str]]:
        """Each side's name and command."""
        sides = {oarlock_side(zero): self.oarlock_command(zero) for zero in self.zero}
        script = [sys.executable, str(HERE / "torch_train.py"), "--ranks", str(self.ranks)]
        for wrapper in self.against:
            sides |= {torch_side(wrapper, mode): [*script, "--wrapper", wrapper, "--mode", mode] for mode in self.torch}
        return sides


def oarlock_side(zero: int) -> str:
    return f"--zero {zero}"


def torch_side(wrapper: str, mode: str) -> str:
    return f"PyTorch {wrapper.upper()} {mode}"


def parse_contest(has_bf16: bool) -> Contest:
    parser = make_parser(__doc__, ranks=2, batch=8, seq_len=256)
    parser.add_argument("--steps", type=positive, default=6, help=f"timed in a run, after {WARM_UP_STEPS} that are not")
    parser.add_argument("--rounds", type=positive, default=3, help="runs of each side")
    dtypes = ["f32", "bf16"] if has_bf16 else ["f32"]
    parser.add_argument("--dtype", nargs="+", choices=dtypes, default=dtypes, help="of those that this processor has")
    parser.add_argument("--zero", nargs="+", type=int, choices=range(4), default=[1], help="Oarlock's stages")
    parser.add_argument("--against", nargs="*", choices=TORCH_WRAPPERS, default=["ddp"], help="PyTorch's wrappers")
    parser.add_argument("--torch", nargs="+", choices=TORCH_MODES, default=TORCH_MODES, help="the modes to try")
    contest = Contest(**vars(parser.parse_args()))
    check_setup(parser, contest)
    if contest.against and contest.batch % contest.ranks:
        parser.error(f"PyTorch needs --batch ({contest.batch}) to be a multiple of --ranks ({contest.ranks})")
    return contest


def tokens_per_s(run: Run) -> float:
    return statistics.median(float(step["tokens_per_s"]) for step in run.steps[WARM_UP_STEPS:])


def with_spread(values: list[float], style: str) -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def print_table(contest: Contest, dtype: str, results: dict[str, list[Run]]) -> None:
    """Each side, then each stage over the first and over PyTorch's best modes, round by round."""
    rates = {side: [tokens_per_s(run) for run in runs] for side, runs in results.items()}
    peaks = {side: max(run.peak_rss for run in runs) for side, runs in results.items()}
    print(f"\n{dtype:<40}{'tokens/s, median (range)':<32}peak RSS of a rank")
    for side in results:
        print(f"{side:<40}{with_spread(rates[side], ',.0f'):<32}{in_mib(peaks[side])}")
    stages = [oarlock_side(zero) for zero in contest.zero]
    best_modes = [
        max((torch_side(wrapper, mode) for mode in contest.torch), key=lambda side: statistics.median(rates[side]))
        for wrapper in contest.against
    ]
    for base in (stages[0], *best_modes):
        for side in (stage for stage in stages if stage != base):
            ratios = [ours / theirs for ours, theirs in zip(rates[side], rates[base], strict=True)]
            name = f"{side} over {base}"
            print(f"{name:<40}{with_spread(ratios, '.2f'):<32}{peaks[side] / peaks[base]:.2f}", flush=True)


def main() -> None:
    processor, has_bf16 = describe_processor()
    contest = parse_contest(has_bf16)
    print(f"{processor}, {'with' if has_bf16 else 'without'} bf16 instructions")
    print(f"{contest.describe()}, rounds: {contest.rounds}", flush=True)
    steps, trainers = WARM_UP_STEPS + contest.steps, contest.trainers()
    with temporary_inputs(contest, steps) as inputs:
        for dtype in contest.dtype:
            results: dict[str, list[Run]] = {side: [] for side in trainers}
            for number in range(1, contest.rounds + 1):
                for side, runs in results.items():
                    runs.append(measure(contest, trainers[side], inputs, dtype, steps))
                    print(f"{dtype}, round {number}, {side}: {tokens_per_s(runs[-1]):,.0f} tokens/s", file=sys.stderr)
            print_table(contest, dtype, results)


if __name__ == "__main__":
    main()
