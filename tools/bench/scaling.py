"""Measures how a step of `oarlock train` grows with the batch size and the sequence length, on this processor.

The micro-batch stays the same. It also counts the page faults of a steady step. Needs a Python that has numpy.
"""

import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from runs import Setup, check_setup, describe_processor, in_mib, make_parser, measure, positive, temporary_inputs

WARM_UP_STEPS = 2  # the second is the first that reuses the pool's blocks
POLL_SECONDS = 0.01
MINOR_FAULTS, MAJOR_FAULTS = 7, 9  # among the fields of /proc/PID/stat that follow the name


def count_faults(process: int) -> int:
    """Of a process and its descendants, so far."""
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    lists = Path(f"/proc/{process}/task").glob("*/children")
    children = [int(child) for listed in lists for child in listed.read_text().split()]
    return int(fields[MINOR_FAULTS]) + int(fields[MAJOR_FAULTS]) + sum(map(count_faults, children))


class FaultCounter:
    """Looks as each steady step ends, but not the last, which the export follows."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self.faults: dict[int, int] = {}  # by the steps done

    def watch(self, launcher: int, metrics: Path) -> None:
        while not os.waitid(os.P_PID, launcher, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            done = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
            if done >= self.steps:
                return
            if done >= WARM_UP_STEPS and done not in self.faults:
                self.faults[done] = count_faults(launcher)
            time.sleep(POLL_SECONDS)

    def a_step(self) -> str:
        if len(self.faults) < 2:
            return "-"
        first, last = min(self.faults), max(self.faults)
        return f"{(self.faults[last] - self.faults[first]) / (last - first):,.0f}"


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int
    peak_rss: int


def print_row(*cells: object) -> None:
    print("".join(f"{cell!s:>14}" for cell in cells), flush=True)


def measure_cost(setup: Setup, micro_batch: int, dtype: str, steps: int) -> Cost:
    counter = FaultCounter(steps)
    trainer = [*setup.oarlock_command(zero=1), "--micro-batch", str(micro_batch)]
    with temporary_inputs(setup, steps) as inputs:
        run = measure(setup, trainer, inputs, dtype, steps, counter.watch)
    seconds = setup.batch * setup.seq_len / median(float(step["tokens_per_s"]) for step in run.steps[1:])
    cost = Cost(seconds, run.steps[-1]["peak_bytes"], run.peak_rss)
    print_row(
        setup.batch, setup.seq_len, f"{seconds:.3f}", in_mib(cost.peak_bytes), in_mib(cost.peak_rss), counter.a_step()
    )
    return cost


def main() -> None:
    parser = make_parser(__doc__, ranks=2, batch=2, seq_len=200)
    parser.add_argument("--dtype", choices=["f32", "bf16"], default="f32", help="to train in")
    parser.add_argument("--steps", type=positive, default=8, help="of the first run; the larger ones take two")
    given = vars(parser.parse_args())
    dtype, steps = given.pop("dtype"), given.pop("steps")
    setup = Setup(**given)
    check_setup(parser, setup)
    if steps < WARM_UP_STEPS + 2:
        parser.error(f"counting page faults needs --steps of at least {WARM_UP_STEPS + 2}")
    micro_batch = -(-setup.batch // setup.ranks)
    print(f"{describe_processor()[0]}\n{setup.describe()}, --micro-batch {micro_batch}\n")
    print_row("batch", "sequence length", "s a step", "peak_bytes", "peak RSS", "faults a step")
    base = measure_cost(setup, micro_batch, dtype, steps)
    tall, double, long = (
        measure_cost(replace(setup, batch=batch * setup.batch, seq_len=length * setup.seq_len), micro_batch, dtype, 2)
        for batch, length in ((10, 1), (1, 2), (1, 10))
    )
    print(f"\nAt ten times the batch size, a step takes {tall.seconds / base.seconds:.2f} times as long,")
    tensors, rss = tall.peak_bytes / base.peak_bytes, tall.peak_rss / base.peak_rss
    print(f"with {tensors:.3f} times the peak_bytes and {rss:.3f} times the RSS.")
    for cost, times in ((double, 2), (long, 10)):
        each = (cost.peak_bytes - base.peak_bytes) / ((times - 1) * setup.seq_len * micro_batch)
        print(f"Up to {times} times the length, each token more in a micro-batch adds {each:,.0f} bytes.")


if __name__ == "__main__":
    main()
