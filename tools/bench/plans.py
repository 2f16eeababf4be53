"""Holds `oarlock plan` against training on this machine's processor, and times the planner itself.

The layouts that the plan lists are trained in interleaved runs, and the plan is made again in each round.
Needs a Python that has numpy.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from runs import Run, Setup, check_setup, describe_processor, in_mib, make_parser, measure, positive, temporary_inputs

WARM_UP_STEPS = 1

# Llama 3.1's sizes (layers, hidden size, MLP size, heads), from Meta's model card, and what each is planned for.
LARGE_MODELS = {
    "Llama 3.1 8B": ((32, 4096, 14336, 32), "--ranks 8 --gpu h100"),
    "Llama 3.1 405B": ((126, 16384, 53248, 128), "--ranks 16384 --batch 2048 --seq-len 8192 --gpu h100"),
}


def plan(oarlock: Path, model: Path, options: str) -> tuple[list[dict[str, Any]], int]:
    """The layouts, and the planner's peak RSS."""
    command = [str(oarlock), "plan", "--model", str(model), "--json", *shlex.split(options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {shlex.join(command)}")
    return json.loads(printed)["layouts"], usage.ru_maxrss * 1024


def time_planner(oarlock: Path, rounds: int) -> None:
    for name, ((layers, hidden_size, mlp_size, heads), options) in LARGE_MODELS.items():
        config = {
            "model_type": "llama",
            "vocab_size": 128256,
            "max_position_embeddings": 131072,
            "num_key_value_heads": 8,
            "num_hidden_layers": layers,
            "hidden_size": hidden_size,
            "intermediate_size": mlp_size,
            "num_attention_heads": heads,
        }
        seconds = []
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(config))
            for _ in range(rounds):
                began = time.monotonic()
                layouts, peak_rss = plan(oarlock, Path(folder), options)
                seconds.append(time.monotonic() - began)
        print(f"{name}, {options}: {len(layouts)} layouts in {median(seconds):.2f} s and {in_mib(peak_rss)}")


def flags(layout: dict[str, Any]) -> str:
    text = f"--tp {layout['tp']} --pp {layout['pp']} --zero {layout['zero']} --micro-batch {layout['micro_batch']}"
    return f"{text} --recompute" if layout["recompute"] else text


def step_seconds(setup: Setup, run: Run) -> float:
    return setup.batch * setup.seq_len / median(float(step["tokens_per_s"]) for step in run.steps[WARM_UP_STEPS:])


def compare(setup: Setup, dtype: str, steps: int, rounds: int) -> None:
    common = f"--device cpu --threads {setup.threads}"
    options = f"{common} --ranks {setup.ranks} --batch {setup.batch} --seq-len {setup.seq_len} --dtype {dtype}"
    trainer = f"{setup.launcher} -np {setup.ranks} {shlex.quote(str(setup.oarlock))} train {common} --save-every 0"
    plans = []
    runs: dict[str, list[Run]] = {}
    with temporary_inputs(setup, WARM_UP_STEPS + steps) as inputs:
        for _ in range(rounds):
            plans.append(plan(setup.oarlock, setup.model, options)[0])
            for layout in plans[0]:
                command = shlex.split(f"{trainer} {flags(layout)}")
                runs.setdefault(flags(layout), []).append(measure(setup, command, inputs, dtype, WARM_UP_STEPS + steps))
    measured = {name: median(step_seconds(setup, run) for run in its) for name, its in runs.items()}
    print(f"{'':<52}{'planned s':>10}{'measured s':>11}{'ratio':>7}{'peak_bytes ratio':>18}")
    for index, layout in enumerate(plans[0]):
        name, planned = flags(layout), median(layouts[index]["step_seconds"] for layouts in plans)
        memory = layout["peak_bytes"] / runs[name][0].steps[-1]["peak_bytes"]
        print(f"{name:<52}{planned:>10.4g}{measured[name]:>11.4g}{planned / measured[name]:>7.2f}{memory:>18.4f}")
    print(f"the first choice takes {measured[flags(plans[0][0])] / min(measured.values()):.2f} of the fastest's time")


def main() -> None:
    parser = make_parser(__doc__, ranks=2, batch=8, seq_len=256)
    parser.add_argument("--dtype", choices=["f32", "bf16"], default="f32", help="to train in")
    parser.add_argument("--steps", type=positive, default=2, help="that are timed in a run")
    parser.add_argument("--rounds", type=positive, default=3, help="runs of each layout")
    given = vars(parser.parse_args())
    dtype, steps, rounds = given.pop("dtype"), given.pop("steps"), given.pop("rounds")
    setup = Setup(**given)
    check_setup(parser, setup)
    print(describe_processor()[0])
    time_planner(setup.oarlock, rounds)
    print(f"\n{setup.describe()}\n")
    compare(setup, dtype, steps, rounds)


if __name__ == "__main__":
    main()
