#!/usr/bin/env python3
"""Holds oarlock against transformers on real models, in f32 on the CPU: tokenize, eval, greedy generate, and a short
fine-tune on two ranks whose result transformers loads.

It needs torch and transformers. $MPIRUN is the launcher.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

SEQ_LEN, NEW_TOKENS, TOLERANCE = 128, 32, 1e-4
TRAINING_CHARACTERS, HELD_OUT_CHARACTERS = 100_000, 5_000
PROMPT, QUESTION = "The boat left the harbour at dawn, and", "Explain how to row a boat."
COMPUTE = ["--device", "cpu", "--dtype", "f32"]
RECIPE = ["--seq-len", str(SEQ_LEN), "--batch", "4", "--steps", "10", "--lr", "1e-4", "--save-every", "0"]

Finding = tuple[bool, str]


@dataclass(frozen=True)
class Bench:
    oarlock: Path
    work: Path

    def run(self, *words: str | Path, ranks: int = 1) -> str:
        launcher = [*shlex.split(os.environ.get("MPIRUN", "mpirun")), "-np", str(ranks)] if ranks > 1 else []
        command = [*launcher, str(self.oarlock), *map(str, words)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"{shlex.join(command)} ended with status {done.returncode}:\n{done.stderr}")
        return done.stdout

    def ask(self, *words: str | Path) -> Any:
        return json.loads(self.run(*words, *COMPUTE, "--json"))


class Reference:
    """A folder in transformers, which must find every weight and no other."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        self.model, report = loaded
        if any(report.values()):
            sys.exit(f"{folder} does not load cleanly in transformers: {report}")

    def ids(self, file: Path) -> list[int]:
        return list(self.tokenizer(file.read_bytes().decode(), add_special_tokens=False).input_ids)

    def loss(self, file: Path) -> tuple[float, int]:
        ids = torch.tensor(self.ids(file))
        rows = [ids[first : first + SEQ_LEN + 1] for first in range(0, len(ids) - 1, SEQ_LEN)]
        losses = [
            torch.nn.functional.cross_entropy(self.model(row[None, :-1]).logits[0], row[1:], reduction="none")
            for row in rows
        ]
        return float(torch.cat(losses).double().mean()), len(ids) - 1

    def greedy(self, prompt: list[int]) -> list[int]:
        ids = torch.tensor([prompt])
        settings = {"do_sample": False, "repetition_penalty": 1.0, "max_new_tokens": NEW_TOKENS}
        return list(
            self.model.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0, len(prompt) :].tolist()
        )


def check_eval(bench: Bench, reference: Reference) -> tuple[float, Finding]:
    held_out, ids = bench.work / "held-out.txt", bench.work / "held-out.npy"
    bench.run("tokenize", "--model", reference.folder, "--data", held_out, "--out", ids)
    ours = bench.ask("eval", "--model", reference.folder, "--data", ids, "--seq-len", str(SEQ_LEN))
    loss, count = reference.loss(held_out)
    same_ids = np.load(ids).tolist() == reference.ids(held_out) and ours["tokens"] == count
    detail = f"eval {ours['loss']:.6f}, transformers {loss:.6f}, on {count} tokens"
    return loss, (same_ids and abs(ours["loss"] - loss) <= TOLERANCE, detail + ("" if same_ids else "; the ids differ"))


def check_generate(bench: Bench, reference: Reference, chat: bool) -> Finding:
    if chat:
        messages = [{"role": "user", "content": QUESTION}]
        prompt = reference.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    else:
        prompt = reference.tokenizer(PROMPT).input_ids
    asked = ["--chat", "--prompt", QUESTION] if chat else ["--prompt", PROMPT]
    ours = bench.ask("generate", "--model", reference.folder, *asked, "--tokens", str(NEW_TOKENS), "--temperature", "0")
    ids = reference.greedy(prompt)
    text = reference.tokenizer.decode(ids, skip_special_tokens=True)
    same = ours["prompt_ids"] == prompt and ours["ids"] == ids and ours["text"].lstrip(" ") == text.lstrip(" ")
    name = "generate --chat" if chat else "generate"
    return (
        same,
        f"{name}: the same {len(ids)} tokens, {text!r}" if same else f"{name}: {ours}, not {prompt} {ids} {text!r}",
    )


def check_model(bench: Bench, folder: Path) -> Iterator[Finding]:
    reference = Reference(folder)
    before, finding = check_eval(bench, reference)
    yield finding
    yield check_generate(bench, reference, chat=False)
    if reference.tokenizer.chat_template:
        yield check_generate(bench, reference, chat=True)

    out = bench.work / "out"
    bench.run("train", "--model", folder, "--data", bench.work / "train.txt", "--out", out, *RECIPE, *COMPUTE, ranks=2)
    after, (agrees, detail) = check_eval(bench, Reference(out / "model"))
    yield agrees and after < before, f"fine-tuned on 2 ranks: {detail}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, metavar="DIR", help="a Hugging Face folder")
    parser.add_argument("--text", type=Path, required=True, help="its start is trained on, and its end held out")
    parser.add_argument("--oarlock", type=Path, default=Path("build/bin/oarlock"))
    arguments = parser.parse_args()
    text = arguments.text.read_text(encoding="utf-8-sig")
    if len(text) < TRAINING_CHARACTERS + HELD_OUT_CHARACTERS:
        parser.error(f"--text has {len(text)} characters, and needs {TRAINING_CHARACTERS + HELD_OUT_CHARACTERS}")

    torch.set_grad_enabled(False)
    failures = 0
    for folder in arguments.models:
        print(folder, flush=True)
        with tempfile.TemporaryDirectory() as work:
            Path(work, "train.txt").write_bytes(text[:TRAINING_CHARACTERS].encode())
            Path(work, "held-out.txt").write_bytes(text[-HELD_OUT_CHARACTERS:].encode())
            for passed, detail in check_model(Bench(arguments.oarlock.resolve(), Path(work)), folder):
                print(f"  {'ok  ' if passed else 'FAIL'} {detail}", flush=True)
                failures += not passed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
