"""Times `oarlock train` and PyTorch in interleaved runs on this machine's processor, and prints their ratios.

All sides train the same model from random weights on random tokens, with AdamW and clipping and without dropout.
Run it on an idle machine, with a Python that has torch and transformers.
"""

import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from results import Outcome, Side, by_round, save, with_spread
from runs import Run, Setup, check_setup, describe_processor, in_mib, make_parser, measure, positive, temporary_inputs
from torch_side import TorchSide, start_torch

OARLOCK_WARM_UP = 1  # steps in each run, in which it first touches its memory
TORCH_WARM_UP = 2  # steps before the first round: it compiles in one, and DDP rebuilds its buckets in the next
TORCH_MODES = ("eager", "compiled")
TORCH_WRAPPERS = ("ddp", "fsdp2")


@dataclass(frozen=True)
class Benchmark(Setup):
    steps: int
    rounds: int
    qualifying_rounds: int | None
    dtype: list[str]
    zero: list[int]
    against: list[str]
    torch: list[str]
    json: Path | None
    prepare: bool


def parse_benchmark(has_bf16: bool) -> Benchmark:
    parser = make_parser(__doc__, ranks=2, batch=8, seq_len=256)
    parser.add_argument("--steps", type=positive, default=4, help="timed steps in each run, of which the median counts")
    parser.add_argument("--rounds", type=positive, default=3, help="interleaved runs of each side")
    parser.add_argument(
        "--heats",
        dest="qualifying_rounds",
        metavar="N",
        type=positive,
        help="qualifying rounds, after which only PyTorch's faster mode is timed",
    )
    dtypes = ["f32", "bf16"] if has_bf16 else ["f32"]
    parser.add_argument("--dtype", nargs="+", choices=dtypes, default=dtypes, help="of those that this processor has")
    parser.add_argument("--zero", nargs="+", type=int, choices=range(4), default=[1], help="Oarlock's stages")
    parser.add_argument("--against", nargs="*", choices=TORCH_WRAPPERS, default=["ddp"], help="PyTorch's wrappers")
    parser.add_argument("--torch", nargs="+", choices=TORCH_MODES, default=TORCH_MODES, help="the modes to try")
    parser.add_argument("--json", type=Path, help="a file for the results so far, after each round; see chart.py")
    parser.add_argument("--prepare", action="store_true", help="only fill torch.compile's cache, and time nothing")
    benchmark = Benchmark(**vars(parser.parse_args()))
    check_setup(parser, benchmark)
    if benchmark.against and benchmark.batch % benchmark.ranks:
        parser.error(f"PyTorch needs --batch ({benchmark.batch}) to be a multiple of --ranks ({benchmark.ranks})")
    if benchmark.json and not benchmark.json.parent.is_dir():
        parser.error(f"there is no folder {benchmark.json.parent} for --json")
    return benchmark


def print_row(name: str, rate: str, share: str, memory: str) -> None:
    print(f"{name:<40}{rate:<32}{share:<22}{memory}".rstrip(), flush=True)


def print_table(outcome: Outcome) -> None:
    """Each side, then each stage over the first and over PyTorch's best modes, round by round."""
    limits = outcome.limit_tokens_per_s
    print()
    print_row(outcome.dtype, "tokens/s, median (range)", "of the limit", "peak RSS of a rank")
    for side in outcome.sides:
        shares = with_spread(by_round(side.tokens_per_s, limits), ".0%")
        print_row(side.name, with_spread(side.tokens_per_s, ",.0f"), shares, in_mib(side.peak_rss))
    print_row("the matmul limit", with_spread(limits, ",.0f"), "", "")
    for base in (outcome.ours()[0], *outcome.best_of_torch()):
        for side in (stage for stage in outcome.ours() if stage is not base):
            ratios = with_spread(by_round(side.tokens_per_s, base.tokens_per_s), ".2f")
            print_row(f"{side.name} over {base.name}", ratios, "", f"{side.peak_rss / base.peak_rss:.2f}")


def record_run(side: Side, run: Run, warm_up: int) -> None:
    side.tokens_per_s.append(median(float(step["tokens_per_s"]) for step in run.steps[warm_up:]))
    side.peak_rss = max(side.peak_rss, run.peak_rss)
    print(f"round {len(side.tokens_per_s)}, {side.name}: {side.tokens_per_s[-1]:,.0f} tokens/s", file=sys.stderr)


def start_baselines(
    benchmark: Benchmark, inputs: Path, outcome: Outcome, stack: ExitStack
) -> list[tuple[Side, TorchSide]]:
    baselines = []
    for wrapper in benchmark.against:
        for mode in ["compiled"] if benchmark.prepare else benchmark.torch:
            began = time.monotonic()
            side = Side(f"PyTorch {wrapper.upper()} {mode}", wrapper)
            if wrapper == "ddp" and benchmark.ranks == 1:
                side.name = f"PyTorch {mode}"
            ranks = stack.enter_context(start_torch(benchmark, inputs, outcome.dtype, wrapper, mode))
            ranks.train(1 if benchmark.prepare else TORCH_WARM_UP)
            print(f"{side.name} is ready after {time.monotonic() - began:.0f} s", file=sys.stderr)
            outcome.sides.append(side)
            baselines.append((side, ranks))
    return baselines


def run_round(benchmark: Benchmark, inputs: Path, outcome: Outcome, baselines: list[tuple[Side, TorchSide]]) -> None:
    for zero, side in zip(benchmark.zero, outcome.ours(), strict=True):
        run = measure(
            benchmark, benchmark.oarlock_command(zero), inputs, outcome.dtype, OARLOCK_WARM_UP + benchmark.steps
        )
        record_run(side, run, OARLOCK_WARM_UP)
    if baselines:
        outcome.limit_tokens_per_s.append(baselines[0][1].limit())
    for side, ranks in baselines:
        record_run(side, ranks.train(benchmark.steps), 0)


def run_benchmark(benchmark: Benchmark, inputs: Path, outcomes: list[Outcome]) -> None:
    """Fills in the last of the outcomes."""
    outcome = outcomes[-1]
    with ExitStack() as stack:
        baselines = start_baselines(benchmark, inputs, outcome, stack)
        if benchmark.prepare:
            return
        for number in range(1, benchmark.rounds + 1):
            run_round(benchmark, inputs, outcome, baselines)
            if number == benchmark.qualifying_rounds:
                baselines = [(side, ranks) for side, ranks in baselines if side in outcome.best_of_torch()]
            if benchmark.json:
                save(outcomes, benchmark.json)
    print_table(outcome)


def main() -> None:
    processor, has_bf16 = describe_processor()
    benchmark = parse_benchmark(has_bf16)
    print(f"{processor}, {'with' if has_bf16 else 'without'} bf16 instructions")
    print(f"{benchmark.describe()}, rounds: {benchmark.rounds}", flush=True)
    sizes = benchmark.ranks, benchmark.threads, benchmark.batch, benchmark.seq_len
    outcomes = []
    with temporary_inputs(benchmark, OARLOCK_WARM_UP + benchmark.steps) as inputs:
        for dtype in benchmark.dtype:
            ours = [Side(f"--zero {zero}", None) for zero in benchmark.zero]
            outcomes.append(Outcome(processor, benchmark.model.resolve().name, dtype, *sizes, ours))
            run_benchmark(benchmark, inputs, outcomes)


if __name__ == "__main__":
    main()
