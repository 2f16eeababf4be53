"""The cost of an op on 4 by 4 tensors on cpu, in Oarlock and in PyTorch, interleaved, without the tape and with it.

Times are medians of the rounds, in the calling thread's processor time. PyTorch's include Python's call.
"""

import argparse
import statistics
import subprocess
import time
import timeit
from pathlib import Path

import torch
from runs import HERE, describe_processor, positive

STATEMENTS = {"add": "a + b", "multiply": "a * b", "relu": "a.relu()", "sum": "a.sum()", "matmul": "a @ b"}

Costs = dict[str, list[float]]  # nanoseconds for each op: without the tape, and with it


def time_oarlock(program: Path, calls: int) -> Costs:
    lines = subprocess.run([program.resolve(), str(calls)], stdout=subprocess.PIPE, text=True, check=True).stdout
    return {name: [float(cost) for cost in costs] for name, *costs in map(str.split, lines.splitlines())}


def time_pytorch(calls: int) -> Costs:
    b = torch.arange(16.0).reshape(4, 4) / 4 - 2

    def cost(statement: str, a: torch.Tensor) -> float:
        return timeit.timeit(statement, timer=time.thread_time, number=calls, globals={"a": a, "b": b}) / calls * 1e9

    return {name: [cost(text, a) for a in (b, b.clone().requires_grad_())] for name, text in STATEMENTS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--program", type=Path, default=HERE.parents[1] / "build/bin/bench_tiny_ops", help="Oarlock's")
    parser.add_argument("--calls", type=positive, default=100_000, help="of each op in a round; at least 100")
    parser.add_argument("--rounds", type=positive, default=7, help="for each side")
    options = parser.parse_args()
    if not options.program.is_file():
        parser.error(f"there is no {options.program}: build it, or name it with --program")

    rounds = [
        (time_oarlock(options.program, options.calls), time_pytorch(options.calls)) for _ in range(options.rounds)
    ]
    print(f"{describe_processor()[0]}, PyTorch {torch.__version__}; nanoseconds a call\n")
    print("| Op | Oarlock | PyTorch | Oarlock, with the tape | PyTorch, with the tape |\n|---|---|---|---|---|")
    for name in STATEMENTS:
        medians = [statistics.median(each[side][name][tape] for each in rounds) for tape in (0, 1) for side in (0, 1)]
        print(f"| {name} | {' | '.join(f'{median:,.0f}' for median in medians)} |")


if __name__ == "__main__":
    main()
