"""The GPU table of gpu-check.sh: `oarlock train` in bf16, beside compiled PyTorch, published baselines and its plan.

`measure` adds one model's results to a file, and `show` prints those in it.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from conversations import END_OF_TURN, write_conversations, write_tokenizer
from results import by_round, with_spread

HERE = Path(__file__).resolve().parent
TOKENS_A_STEP = 512 * 1024
ROUNDS = 2
NOT_RUN = 77  # the exit status
CREDIT = """\
The baselines are for one H100 in bf16, with the same sequence length and batch size, as published by llm.c
(github.com/karpathy/llm.c) and llmq (github.com/IST-DASLab/llmq).
llmq's master weights and moments are bf16; Oarlock's are f32.
"packed" is Qwen2.5-0.5B on conversations, packed into sequences of 2,048 tokens."""


@dataclass(frozen=True)
class Model:
    config: dict[str, Any]
    steps: int  # timed in each run
    baseline: int = 0  # tokens/s
    baseline_by: str = ""
    torch_micro_batch: int = 0  # for 80 GB; it is halved until it fits
    seq_len: int = 1024
    packed: bool = False  # with conversations


def qwen(layers: int, hidden_size: int, mlp_size: int, heads: int) -> dict[str, Any]:
    sizes = {
        "num_hidden_layers": layers,
        "hidden_size": hidden_size,
        "intermediate_size": mlp_size,
        "vocab_size": 151936,
    }
    attention = {"num_attention_heads": heads, "num_key_value_heads": 2, "max_position_embeddings": 32768}
    return {"model_type": "qwen2", "rope_theta": 1e6, "tie_word_embeddings": True, **sizes, **attention}


GPT2 = {"model_type": "gpt2", "vocab_size": 50257, "n_layer": 12, "n_head": 12, "n_embd": 768, "n_positions": 1024}
GPT2 |= {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
SMALL_QWEN = qwen(24, 896, 4864, 14)
MODELS = {
    "qwen2.5-0.5b": Model(SMALL_QWEN, steps=2, baseline=149_000, baseline_by="llmq", torch_micro_batch=16),
    "packed": Model(SMALL_QWEN | {"eos_token_id": END_OF_TURN}, steps=2, seq_len=2048, packed=True),
    "qwen2.5-1.5b": Model(qwen(28, 1536, 8960, 12), steps=1, baseline=58_800, baseline_by="llmq", torch_micro_batch=8),
    "gpt2-124m": Model(GPT2, steps=3, baseline=468_000, baseline_by="llm.c", torch_micro_batch=64),
}
# For dry runs, with heads that the fast paths of attention take.
TINY = {
    "gpt2": {"vocab_size": 257, "n_layer": 1, "n_head": 2, "n_embd": 64},
    "qwen2": {**qwen(1, 64, 48, 2), "vocab_size": 264},
}


@dataclass
class Measurements:
    """One model's."""

    device: str = ""
    attention: str = ""  # the paths that were taken
    tokens_a_step: int = 0
    micro_batch: int = 0
    peak_bytes: int = 0
    planned_peak_bytes: int = 0
    planned_seconds: float = 0
    tokens_per_s: list[float] = field(default_factory=list)  # in each round
    torch_tokens_per_s: list[float] = field(default_factory=list)
    torch_micro_batch: int = 0
    torch_peak_bytes: int = 0
    gpus: int = 1
    all_gpus_tokens_per_s: float = 0


def run(command: list[str]) -> str:
    """Returns its output. Of the rest, only warnings are shown unless it fails: one may say that a fast path is off."""
    finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if finished.returncode:
        sys.exit(f"{finished.stdout}{finished.stderr}\nThis failed: {shlex.join(command)}")
    for line in finished.stderr.splitlines():
        if line.startswith("warning:"):
            print(line, flush=True)
    return finished.stdout


class Benchmark:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.model, self.oarlock, self.out = MODELS[options.model], str(options.oarlock), scratch / "run"
        self.torch_device = "cpu" if options.rehearse else "cuda"
        config, seq_len, self.rate = self.model.config, self.model.seq_len, 1e-4
        batch = TOKENS_A_STEP // seq_len
        if options.rehearse:
            config, seq_len, batch, self.rate = config | TINY[config["model_type"]], 128, 4, 1e-2
        self.folder, self.attention_log = scratch / "model", scratch / "attention.txt"
        self.folder.mkdir()
        (self.folder / "config.json").write_text(json.dumps(config))
        self.step = ["--model", str(self.folder), "--batch", str(batch), "--seq-len", str(seq_len)]
        self.measured = Measurements(tokens_a_step=batch * seq_len, torch_micro_batch=self.model.torch_micro_batch)
        self.step += self.write_data(scratch, seq_len)

    def write_data(self, scratch: Path, seq_len: int) -> list[str]:
        """Returns the options that name it. It is real text, read as bytes, so that the loss must fall."""
        text = b"".join(map(Path.read_bytes, sorted(HERE.parents[1].glob("[c-s]*/**/*.c"))))
        if not self.model.packed:
            (scratch / "text.txt").write_bytes(text)
            return ["--data", str(scratch / "text.txt")]
        write_tokenizer(self.folder)
        tokens = (2 + self.model.steps) * self.measured.tokens_a_step
        write_conversations(scratch / "chats.jsonl", text.decode("ascii", "ignore"), tokens, seq_len)
        return ["--data", str(scratch / "chats.jsonl"), "--chat-format", "chatml", "--from-scratch"]

    def time_run(self, name: str, trainer: list[str]) -> tuple[float, dict[str, Any]]:
        """The median tokens/s after one step that warms up, and the last step's metrics."""
        shutil.rmtree(self.out, ignore_errors=True)
        run(
            [*trainer, *self.step, "--lr", str(self.rate), "--steps", str(1 + self.model.steps), "--out", str(self.out)]
        )
        records = map(json.loads, (self.out / "metrics.jsonl").read_text().splitlines())
        steps = [record for record in records if "event" not in record]
        first, least = steps[0]["loss"], min(step["loss"] for step in steps)
        if len(steps) <= self.model.steps or not 0 < least < first:
            sys.exit(f"{name} skipped a step, or its loss did not fall: {[step['loss'] for step in steps]}")
        speed = median(step["tokens_per_s"] for step in steps[1:])
        print(f"{name}: {speed:,.0f} tokens/s, loss {first:.3f} to {least:.3f}", flush=True)
        return speed, steps[-1]

    def time_oarlock_run(self, gpus: int) -> tuple[float, dict[str, Any]]:
        options = ["--device", "cuda", "--dtype", "bf16", "--save-every", "0", "--export-dtype", "bf16"]
        return self.time_run(f"Oarlock, -n {gpus}", ["mpiexec", "-n", str(gpus), self.oarlock, "train", *options])

    def note_plan(self) -> None:
        """For the layout that the last run chose."""
        chosen = json.loads((self.out / "run.json").read_bytes())
        command = [self.oarlock, "plan", "--json", "--ranks", "1", "--device", "cuda", "--dtype", "bf16", *self.step]
        plan = json.loads(run([*command, "--zero", str(chosen["zero"]), "--micro-batch", str(chosen["micro_batch"])]))
        layout = next(layout for layout in plan["layouts"] if layout["recompute"] == chosen["recompute"])
        self.measured.device, self.measured.micro_batch = chosen["device_name"], chosen["micro_batch"]
        self.measured.planned_peak_bytes, self.measured.planned_seconds = layout["peak_bytes"], layout["step_seconds"]

    def note_attention(self) -> None:
        lines = self.attention_log.read_text().splitlines() if self.attention_log.exists() else []
        self.measured.attention = ", ".join(dict.fromkeys(lines))

    def time_oarlock(self) -> None:
        os.environ["OARLOCK_ATTENTION_LOG"] = str(self.attention_log)
        speed, last = self.time_oarlock_run(gpus=1)
        self.note_attention()
        self.measured.tokens_per_s.append(speed)
        self.measured.peak_bytes = last["peak_bytes"]
        if not self.measured.micro_batch:
            self.note_plan()

    def time_torch(self) -> None:
        trainer = [sys.executable, str(HERE / "torch_gpu.py"), "--device", self.torch_device]
        speed, last = self.time_run("PyTorch", [*trainer, "--micro-batch", str(self.measured.torch_micro_batch)])
        self.measured.torch_tokens_per_s.append(speed)
        self.measured.torch_micro_batch, self.measured.torch_peak_bytes = last["micro_batch"], last["peak_bytes"]

    def time_all_gpus(self) -> None:
        self.measured.all_gpus_tokens_per_s = self.time_oarlock_run(self.measured.gpus)[0]


def has_torch(needs_cuda: bool) -> bool:
    check = "import torch, transformers; print('PyTorch', torch.__version__)"
    check += "; assert torch.cuda.is_available()" if needs_cuda else ""
    return subprocess.run([sys.executable, "-c", check], stderr=subprocess.DEVNULL, check=False).returncode == 0


def load(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def measure(options: argparse.Namespace) -> None:
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(Path.home() / ".cache/oarlock-bench"))
    if options.pytorch and not has_torch(needs_cuda=not options.rehearse):
        print(f"{sys.executable} lacks PyTorch for CUDA, or transformers")
        sys.exit(NOT_RUN)
    with tempfile.TemporaryDirectory(prefix="oarlock-bench-") as scratch:
        benchmark = Benchmark(options, Path(scratch))
        benchmark.measured.gpus = options.gpus
        runs = ROUNDS * (
            [benchmark.time_oarlock, benchmark.time_torch] if options.pytorch else [benchmark.time_oarlock]
        )
        # Saved after each, since a later one may fail or run out of time.
        for timed_run in runs + ([benchmark.time_all_gpus] if options.gpus > 1 else []):
            timed_run()
            options.file.write_text(
                json.dumps(load(options.file) | {options.model: asdict(benchmark.measured)}, indent=1)
            )


def in_gib(size: int) -> str:
    return f"{size / 2**30:.2f} GiB"


def column(model: Model, measured: Measurements) -> dict[str, str]:
    speed, torch_speeds = median(measured.tokens_per_s), measured.torch_tokens_per_s
    seconds, planned_seconds = measured.tokens_a_step / speed, measured.planned_seconds
    torch_memory = f"{measured.torch_micro_batch}, {in_gib(measured.torch_peak_bytes)}"
    on_all = f"{measured.all_gpus_tokens_per_s / measured.gpus:,.0f} on {measured.gpus}"
    return {
        "Device": measured.device,
        "Oarlock, tokens/s": with_spread(measured.tokens_per_s, ",.0f"),
        "Attention": measured.attention or "-",
        "Published baseline": f"{model.baseline:,} ({model.baseline_by})" if model.baseline else "-",
        "Oarlock over the baseline": f"{speed / model.baseline:.2f}" if model.baseline else "-",
        "Compiled PyTorch, tokens/s": with_spread(torch_speeds, ",.0f"),
        "Oarlock over PyTorch, by round": with_spread(by_round(measured.tokens_per_s, torch_speeds), ".2f"),
        "Oarlock's micro-batch and peak": f"{measured.micro_batch}, {in_gib(measured.peak_bytes)}",
        "PyTorch's micro-batch and peak": torch_memory if torch_speeds else "-",
        "Planned peak, and over measured": (
            f"{in_gib(measured.planned_peak_bytes)}, {measured.planned_peak_bytes / measured.peak_bytes:.3f}"
        ),
        "Measured step": f"{seconds:.3f} s",
        "Planned step, and over measured": f"{planned_seconds:.3f} s, {planned_seconds / seconds:.2f}",
        "Tokens/s a GPU, on all": on_all if measured.all_gpus_tokens_per_s else "-",
    }


def show(options: argparse.Namespace) -> None:
    saved = load(options.file)
    columns = {name: column(model, Measurements(**saved[name])) for name, model in MODELS.items() if name in saved}
    if not columns:
        sys.exit(f"{options.file} has no results")
    rows = [["", *columns]] + [[key, *(cells[key] for cells in columns.values())] for key in [*columns.values()][0]]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    for row in rows:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")
    print(CREDIT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="of results, in JSON")
    actions = parser.add_subparsers(required=True)
    actions.add_parser("show").set_defaults(action=show)
    measuring = actions.add_parser("measure")
    measuring.set_defaults(action=measure)
    measuring.add_argument("model", choices=MODELS)
    measuring.add_argument("--oarlock", type=Path, required=True, help="the command")
    measuring.add_argument("--gpus", type=int, default=1, help="above 1, a last run has them all")
    measuring.add_argument("--pytorch", action="store_true", help="compiled PyTorch is interleaved with Oarlock")
    measuring.add_argument("--rehearse", action="store_true", help="with a tiny model, and PyTorch on the processor")
    options = parser.parse_args()
    if options.action is measure and options.pytorch and MODELS[options.model].packed:
        parser.error("PyTorch's side does not pack conversations")
    options.action(options)


if __name__ == "__main__":
    main()
